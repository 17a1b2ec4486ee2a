# What `cmake --install` and CPack put where. The MPI module is a Debian package of its own, so that the rest
# does not depend on Open MPI.
include(CMakePackageConfigHelpers)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME main)

# Installs what the program prints, given those arguments.
function(install_printed file destination)
  add_custom_command(OUTPUT ${file} COMMAND sluice ${ARGN} > ${file} DEPENDS sluice)
  set(printed ${printed} ${file} PARENT_SCOPE)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${file} DESTINATION ${destination})
endfunction()

if(NOT CMAKE_CROSSCOMPILING OR CMAKE_CROSSCOMPILING_EMULATOR)
  install_printed(sluice.1 ${CMAKE_INSTALL_MANDIR}/man1 manual)
  install_printed(sluice.bash ${CMAKE_INSTALL_DATADIR}/bash-completion/completions completion bash)
  install_printed(sluice.fish ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d completion fish)
  install_printed(_sluice ${CMAKE_INSTALL_DATADIR}/zsh/vendor-completions completion zsh)
endif()
add_custom_target(product ALL DEPENDS sluice libsluice ${printed})

install(TARGETS sluice)
install(TARGETS libsluice EXPORT sluice INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ../include/ TYPE INCLUDE)
install(FILES sluice.service DESTINATION ${CMAKE_INSTALL_DATADIR}/systemd/user)
install(FILES ../README.md ../LICENSE ../NOTICE TYPE DOC)
install(DIRECTORY ../docs ../examples TYPE DOC)
install(FILES ../NOTICE TYPE DOC RENAME copyright)  # where Debian's users look

# The Python wheel takes only this component, and no other install takes it. See pyproject.toml.
set(for_wheel COMPONENT wheel EXCLUDE_FROM_ALL)
if(NOT SKBUILD)
  set(SKBUILD_SCRIPTS_DIR bin)  # so that the tests can try these rules without building a wheel
endif()
install(TARGETS sluice DESTINATION ${SKBUILD_SCRIPTS_DIR} ${for_wheel})
# A wheel cannot hold symbolic links, so the library goes in once, under the name that the package opens.
install(PROGRAMS $<TARGET_FILE:libsluice> DESTINATION sluice RENAME libsluice.so ${for_wheel})

# Installs the licence text of something that is compiled in, if one of those files exists.
function(install_licence name)
  file(GLOB found ${ARGN})
  if(found)
    list(GET found 0 text)
    file(REAL_PATH ${text} text)
    install(FILES ${text} DESTINATION ${CMAKE_INSTALL_DOCDIR}/licenses RENAME ${name}.txt)
    install(FILES ${text} DESTINATION sluice/licenses RENAME ${name}.txt ${for_wheel})
  else()
    message(WARNING "No licence text was found for ${name}. Add it before handing this build on.")
  endif()
endfunction()

install_licence(cli11 /usr/share/doc/libcli11-dev/copyright /usr/share/licenses/cli11*/LICENSE)
install_licence(json /usr/share/doc/nlohmann-json3-dev/copyright /usr/share/licenses/*json*/LICENSE.MIT)
install_licence(icu /usr/share/doc/libicu-dev/copyright /usr/share/licenses/*icu/LICENSE)
install_licence(fmt /usr/share/doc/libfmt-dev/copyright /usr/share/licenses/fmt/LICENSE*)
if(SLUICE_HAS_CUDA)
  set(toolkit ${CUDAToolkit_BIN_DIR}/..)
  install_licence(cuda ${toolkit}/EULA.txt ${toolkit}/dist-info/nvidia_cuda_runtime*/licenses/License.txt)
endif()

set(CPACK_COMPONENTS_ALL main)  # named even if alone, or CPack would ignore its settings
if(TARGET sluice-mpi)
  list(APPEND CPACK_COMPONENTS_ALL mpi)
  install(TARGETS sluice-mpi LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/sluice COMPONENT mpi)
  install(FILES ../NOTICE DESTINATION ${CMAKE_INSTALL_DOCDIR}-mpi RENAME copyright COMPONENT mpi)
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/sluice)
install(EXPORT sluice NAMESPACE sluice:: FILE sluiceConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(sluiceConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/sluiceConfigVersion.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH headers_from_libraries ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(sluice.pc.in sluice.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/sluice.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(packages ${PROJECT_BINARY_DIR}/packages)
set(package_name sluice-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})

# The standalone tarball takes its libraries and their licences from Debian's packages.
find_program(DPKG_QUERY dpkg-query)
if(DPKG_QUERY AND NOT SLUICE_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  add_executable(launcher launcher.cpp)
  target_link_options(launcher PRIVATE -static -Wl,--gc-sections)
  add_custom_target(standalone VERBATIM
    COMMAND ${CMAKE_COMMAND} -E make_directory ${packages}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/standalone.sh ${PROJECT_BINARY_DIR} ${packages}/${package_name}-standalone.tar.gz)
  add_dependencies(standalone launcher product)
else()
  add_custom_target(standalone COMMAND ${CMAKE_COMMAND} -E echo "The standalone tarball is made only on Debian and Ubuntu.")
endif()

set(CPACK_GENERATOR TGZ)
find_program(DPKG_SHLIBDEPS dpkg-shlibdeps)
if(DPKG_SHLIBDEPS)
  list(APPEND CPACK_GENERATOR DEB)
endif()
set(CPACK_PACKAGE_CONTACT "The Sluice authors <sluice@example.invalid>" CACHE STRING "The packages' maintainer")
set(CPACK_PACKAGE_FILE_NAME ${package_name})
set(CPACK_PACKAGE_DIRECTORY ${packages})
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY ${PROJECT_DESCRIPTION})
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_COMPRESSION_TYPE xz)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_MAIN_PACKAGE_NAME sluice)
set(CPACK_DEBIAN_MAIN_DESCRIPTION "Runs and serves Kimi Linear, Kimi K3, Trinity and the Qwen hybrids from
safetensors, MLX or GGUF files. Has the program, and a library for C and C++.")
set(CPACK_DEBIAN_MAIN_PACKAGE_DEPENDS ca-certificates)
set(CPACK_DEBIAN_MAIN_PACKAGE_SUGGESTS sluice-mpi)
set(CPACK_DEBIAN_MPI_DESCRIPTION "Lets Sluice divide a model among machines with mpirun.")
set(CPACK_DEBIAN_MPI_PACKAGE_DEPENDS "sluice (= ${PROJECT_VERSION}), openmpi-bin")
include(CPack)
