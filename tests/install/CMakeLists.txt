# The examples' compiler would need the sanitizer's flags too.
if(NOT SLUICE_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  python_tests(Installed install_test.py Prefix Packages)
  set_tests_properties(Installed.Prefix Installed.Packages PROPERTIES RESOURCE_LOCK install_manifest)
endif()
