"""Installs the build, moves the installation, and uses it from another folder."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
VERSION, LIBDIR = os.environ["VERSION"], os.environ["LIBDIR"]
needs_kernels = pytest.mark.skipif(os.environ["HAVE_CUDA"] != "ON", reason="this build has no CUDA")


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def run(*command, **variables):
    environment = {"PATH": os.environ["PATH"], **{name: str(value) for name, value in variables.items()}}
    done = subprocess.run(command, env=environment, cwd="/", capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", os.environ["BUILD_DIR"], "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def options(prefix):
    """The long options that each command's help lists."""
    commands = re.findall(r"^  (\w+) ", run(prefix / "bin/arx", "--help"), re.MULTILINE)
    assert {"run", "setup", "bench"} < set(commands)
    if not (prefix / "bin/arx-bench").exists():
        commands.remove("bench")
    helps = {command: run(prefix / "bin/arx", command, "--help") for command in commands}
    return {name: re.findall(r"^  (?:-\w, )?(--\S+)", text, re.MULTILINE) for name, text in helps.items()}


def test_the_libraries_need_nothing_from_the_build(prefix):
    for name in "libnccl-net-arx.so", "libnccl-tuner-arx.so", "libarx-nccl.so", "arx/libnccl-net.so":
        needed = run("ldd", "-r", prefix / LIBDIR / name)
        assert not re.search("not found|undefined symbol", needed)
        assert os.environ["BUILD_DIR"] not in needed
    assert f"NCCL_NET_PLUGIN={prefix}/" in run(prefix / "bin/arx", "run", "--plugins-only", "--", "env")


@pytest.mark.parametrize("user", ["bin/arx", f"{LIBDIR}/libnccl-net-arx.so"])
def test_the_loader_refuses_the_fabric_of_another_release(prefix, tmp_path, user):
    (tmp_path / "old.c").write_text("void arx_fabric_start(void) {}")
    (tmp_path / "old.map").write_text("ARX_PRIVATE { global: arx_*; };")
    script = f"-Wl,--version-script={tmp_path}/old.map"
    run("cc", "-shared", "-fPIC", script, tmp_path / "old.c", "-o", tmp_path / "libarx-fabric.so")
    assert f"version `ARX_PRIVATE_{VERSION}' not found" in run("ldd", prefix / user, LD_LIBRARY_PATH=tmp_path)


def test_the_c_library_is_linked_dynamically(prefix):
    """It is LGPL, so a static copy would bind whoever passes an image on."""
    for path in *prefix.glob("bin/*"), *(prefix / LIBDIR).glob("*.so"):
        assert "[libc.so.6]" in run("readelf", "--dynamic", path)


def test_the_command_and_the_manual_give_the_projects_version(prefix):
    root = HERE.parents[1]
    assert run(prefix / "bin/arx", "--version") == f"arx {VERSION}\n"
    assert (
        re.search(r"^#+ .*?(\d+\.\d+\.\d+)", (root / "CHANGELOG.md").read_text(), re.MULTILINE)[1] == VERSION
    )
    mention = r"""\b(?:arx|arx_nccl|version|arx_version)[ ":=-]+(0\.\d+\.\d+)\b"""
    for page in root / "README.md", *root.glob("docs/*.md"), *root.glob("examples/*"):
        assert set(re.findall(mention, page.read_text())) <= {VERSION}, page


@needs_kernels
def test_the_kernels_have_a_versioned_soname_and_code_for_a_spark(prefix):
    library = prefix / LIBDIR / "libarx.so"
    assert library.resolve().name == f"libarx.so.{VERSION}"
    assert "soname: [libarx.so.0]" in run("readelf", "--dynamic", library)
    assert b"-arch sm_121" in library.read_bytes()


@needs_kernels
def test_a_cmake_project_finds_and_links_it(prefix, tmp_path):
    configure = ["cmake", "-S", HERE / "consumer", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}"]
    run(*configure, f"-DWANTED={VERSION}")
    run("cmake", "--build", tmp_path)
    assert run(tmp_path / "consumer") == f"{VERSION}\n"
    with pytest.raises(AssertionError, match="compatible"):
        run(*configure, "-DWANTED=99")


@needs_kernels
@needs("pkg-config")
def test_pkg_config_gives_flags_that_link_it(prefix, tmp_path):
    where = {"PKG_CONFIG_PATH": prefix / LIBDIR / "pkgconfig"}
    assert run("pkg-config", "--modversion", "arx", **where) == f"{VERSION}\n"
    flags = run("pkg-config", "--cflags", "--libs", "arx", **where).split()
    run("cc", HERE / "consumer/main.c", "-o", tmp_path / "consumer", *flags)
    assert run(tmp_path / "consumer", LD_LIBRARY_PATH=prefix / LIBDIR) == f"{VERSION}\n"


def complete(prefix, line):
    script = 'source "$1"; shift; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _arx "$1"; echo "${COMPREPLY[*]}"'
    words = [prefix / "bin/arx", *line.split(" ")]
    return run("bash", "-c", script, "bash", prefix / "share/bash-completion/completions/arx", *words).split()


def test_bash_completes_commands_and_options(prefix, options):
    assert sorted(complete(prefix, "set")) == ["settings", "setup"]
    assert complete(prefix, "run --boxes 2 --str") == ["--strict"]
    assert "printenv" in complete(prefix, "run -- printe")
    assert complete(prefix, "run -- vllm --str") == []
    for command, names in options.items():
        assert complete(prefix, f"{command} --") == ["--help", *names]


@needs("groff")
def test_the_man_page_has_every_option(prefix, options):
    page = prefix / "share/man/man1/arx.1"
    assert run("groff", "-man", "-ww", "-z", page) == ""
    text = run("groff", "-man", "-Tascii", "-P-cbou", page)
    assert f"arx {VERSION}" in text
    for command, names in options.items():
        section = re.search(rf"^ARX {command.upper()}\n(.*?)^\S", text, re.MULTILINE | re.DOTALL)[1]
        assert set(re.findall(r"^ {7}(?:-\w, )?(--\S+)", section, re.MULTILINE)) >= set(names)
    assert re.search(r"--strict\s+Make a float sum", text)
