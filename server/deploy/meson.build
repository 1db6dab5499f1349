doc_dir = get_option('datadir') / 'doc/tessera'

# A cross build cannot run the program that writes these.
if meson.can_run_host_binaries()
  describe = executable('describe', 'completion.c', 'describe.c', 'man_page.c',
    dependencies: server)
  descriptions = {
    'man': ['tessera.1', get_option('mandir') / 'man1'],
    'bash': ['tessera', get_option('datadir') / 'bash-completion/completions'],
    'zsh': ['_tessera', get_option('datadir') / 'zsh/site-functions'],
    'fish': ['tessera.fish', get_option('datadir') / 'fish/vendor_completions.d'],
  }
  foreach format, file : descriptions
    custom_target(format, output: file[0], command: [describe, format], capture: true,
      install: true, install_dir: file[1])
  endforeach
endif

units = {
  'tessera.service': {
    'description': 'Tessera inference server',
    'conflicts': '',
    'instance_environment': '',
    'instance_flags': '',
  },
  'tessera@.service': {
    'description': 'Tessera inference server on socket %i',
    'conflicts': ' tessera.service\nConflicts=tessera.service',
    'instance_environment': '\nEnvironmentFile=-/etc/tessera/socket-%i.env',
    'instance_flags': ' --numa-nodes socket:%i --port 810%i $TESSERA_SOCKET_FLAGS',
  },
}
foreach name, settings : units
  configure_file(input: 'tessera.service.in', output: name,
    configuration: settings + {'bindir': get_option('prefix') / get_option('bindir')},
    install_dir: 'lib/systemd/system')
endforeach

# Not into /etc, where a second install would overwrite the operator's settings.
install_data('tessera.env', install_dir: doc_dir / 'examples')
