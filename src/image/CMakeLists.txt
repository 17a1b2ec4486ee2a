find_package(GIF 5.1 REQUIRED)
pkg_check_modules(codecs REQUIRED IMPORTED_TARGET libexif libjpeg libpng>=1.6.32 libwebpdemux libwebp)

sluice_library(image
  SOURCES codecs/gif.cpp codecs/jpeg.cpp codecs/png.cpp codecs/webp.cpp image_processor.cpp picture.cpp
          preprocessing.cpp resize.cpp
  USES sluice_base
  PRIVATE GIF::GIF PkgConfig::codecs)
