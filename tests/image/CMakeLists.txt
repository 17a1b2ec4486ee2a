sluice_tests(image SOURCES picture_test.cpp USES sluice_image)
