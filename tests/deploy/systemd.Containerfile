# The disk of test_units.py's machine: Debian 13, systemd, and a shell on the second serial port.
FROM localhost/trixie
RUN apt-get update && apt-get install -y --no-install-recommends curl dbus systemd
COPY --from=localhost/tessera-build /src/build/package/tessera_*.deb /tessera.deb
# Only its dependencies stay, as the tests install it while systemd runs.
RUN apt-get install -y --no-install-recommends /tessera.deb && dpkg --purge tessera
COPY fixtures/miniature /srv/miniature
COPY deploy/shell.service /etc/systemd/system/
RUN systemctl enable shell.service
