subject = declare_dependency(
  dependencies: [unit, generate],
  link_with: static_library('subject', 'feed.c', 'subject.c', dependencies: [unit, generate]))

test_model = executable('test_model', 'test_model.c', dependencies: subject)
test('model', test_model, kwargs: unit_options)
test_formats = executable('test_formats', 'test_formats.c', dependencies: subject)
test('formats', test_formats, kwargs: unit_options)
test('drafts', executable('test_drafts', 'test_drafts.c', dependencies: subject),
  kwargs: unit_options)
test_invariance = executable('test_invariance', 'test_invariance.c', dependencies: subject)
test('invariance', test_invariance, kwargs: unit_options)
executable('dump-logits', 'dump_logits.c', dependencies: [subject, engine_flags])
