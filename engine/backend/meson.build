onednn = cc.find_library('dnnl', has_headers: 'oneapi/dnnl/dnnl.h')
backend = declare_dependency(
  dependencies: kernel,
  link_with: static_library('backend', 'onednn.c', 'tier.c',
    c_args: tier_flags,
    dependencies: [kernel, onednn], link_with: tier_libraries))
