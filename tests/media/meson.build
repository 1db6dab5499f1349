test('address', executable('test_address', 'test_address.c', dependencies: [unit, media]))
test('resize', executable('test_resize', 'test_resize.c', dependencies: [unit, media]))
test('vision', executable('test_vision', 'test_vision.c', dependencies: subject),
  kwargs: unit_options)
executable('dump-pixels', 'dump_pixels.c', dependencies: media)
