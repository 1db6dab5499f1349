# The programs that run kernels on Bochs are linked a second time here, and tests/guest takes these.
# They differ only in one file, which is compiled with bochs.h in front.
bochs_kernels = static_library('bochs_kernels', '../../kernels_amx/matmul_int8.c',
  c_args: amx_flags + ['-include', meson.current_source_dir() / 'bochs.h'],
  override_options: ['optimization=3'], # bochs.h passes tile numbers through inlined calls
  include_directories: top)
foreach program : [tessera, test_kernels, test_model, test_formats, test_invariance, test_vision]
  executable(program.name(), objects: program.extract_all_objects(recursive: false),
    link_whole: bochs_kernels, link_depends: program, dependencies: [subject, server])
endforeach
