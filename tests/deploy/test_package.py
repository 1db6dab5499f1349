"""From a fresh clone to a program that serves, once the clone is gone."""

import shutil
from pathlib import Path

import pytest
from server.serving import Server

TOP = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="module")
def built(sh, tmp_path_factory):
    """A folder with tessera.deb, its by-products in package/, and an installation in prefix/."""
    folder = tmp_path_factory.mktemp("built")
    clone = folder / "clone"
    sh("git", "clone", TOP.as_uri(), clone)
    package = sh("env", "-u", "TESSERA_BUILD", clone / "run", "package").strip()
    shutil.move(package, folder / "tessera.deb")
    shutil.move(Path(package).parent, folder / "package")
    sh("meson", "setup", "build", "-Dtests=false", f"--prefix={folder}/prefix", cwd=clone)
    sh("meson", "install", "-C", "build", cwd=clone)
    shutil.rmtree(clone)
    sh("dpkg-deb", "--extract", folder / "tessera.deb", folder / "unpacked")
    return folder


def test_lintian_finds_no_error_and_apt_can_install_it(sh, built):
    sh(
        "lintian",
        "--fail-on=error,warning",
        "--suppress-tags=bogus-mail-host",
        built / "tessera.deb",
    )
    assert "Inst tessera" in sh("apt-get", "install", "--simulate", built / "tessera.deb")
    assert (built / "unpacked/etc/tessera/tessera.env").stat().st_mode & 0o777 == 0o600
    assert "/etc/tessera/tessera.env" in sh(
        "dpkg-deb", "--info", built / "tessera.deb", "conffiles"
    )


def test_the_package_is_optimized(built, optimization_of):
    assert optimization_of(built / "package") == {"-O3"}


@pytest.mark.parametrize("prefix", ["prefix", "unpacked/usr"])
def test_it_serves(built, prefix, miniature, greeting, smollm2, capital, monkeypatch):
    monkeypatch.chdir(built)
    for model, (body, words) in (miniature, greeting), (smollm2, capital):
        with Server(built / prefix / "bin/tessera", "serve", model) as server:
            reply = server.post("/v1/chat/completions", **body)
            assert words in reply["choices"][0]["message"]["content"]
            assert server.request("GET", "/").status == 200
