test('model', executable('test_model', 'test_model.c', 'feed.c', dependencies: [unit, generate]),
  kwargs: unit_options)
executable('dump-logits', 'dump_logits.c', 'feed.c', dependencies: generate)
