# A target NAME is fuzz_NAME.c, its seed inputs in seeds/NAME/, and perhaps a libFuzzer dictionary,
# NAME.dict. In an ordinary build it is a test: replay.c feeds it the seeds, and this many seeded
# mutations of them.
file_checks = declare_dependency(
  link_with: static_library('file_checks', 'files.c', dependencies: [load, text]))
fuzz_targets = {
  'request': {'needs': [server, file_checks], 'mutations': 5000},
  'image': {'needs': media, 'mutations': 10000},
  'json': {'needs': base, 'mutations': 5000},
  'reply': {'needs': scripted_reply, 'mutations': 4000},
  'schema': {'needs': grammar, 'mutations': 2000},
  'template': {'needs': text, 'mutations': 3000},
  'safetensors': {'needs': file_checks, 'mutations': 3000},
  'module': {'needs': [file_checks, load], 'mutations': 3000},
  'gguf': {'needs': file_checks, 'mutations': 3000},
  'blocks': {'needs': [load, packed_row], 'mutations': 3000},
  'config': {'needs': file_checks, 'mutations': 3000},
  'tokenizer': {'needs': file_checks, 'mutations': 2000},
}

libfuzzer = get_option('libfuzzer')
if libfuzzer
  driver = declare_dependency(link_args: '-fsanitize=fuzzer')
else
  driver = declare_dependency(link_whole: static_library('replay', 'replay.c', dependencies: base))
endif
foreach name, target : fuzz_targets
  program = executable('fuzz_' + name, 'fuzz_' + name + '.c',
    dependencies: [base, driver, target['needs']])
  if not libfuzzer
    test('fuzz_' + name, program,
      args: ['tests/fuzz/seeds/' + name, target['mutations'].to_string()], kwargs: unit_options)
  endif
endforeach
