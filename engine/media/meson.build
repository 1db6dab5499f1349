media = declare_dependency(
  dependencies: base,
  link_with: static_library('media',
    'address.c', 'connector.c', 'decode.c', 'exif.c', 'fetch.c', 'image.c', 'jpeg.c', 'png.c',
    'resize.c', 'settings.c', 'webp.c',
    dependencies: [prefix_cache, dependency('libcurl'), dependency('libjpeg'), dependency('libpng'),
      dependency('libwebp'), dependency('libwebpdemux')]))
