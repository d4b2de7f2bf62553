import importlib.util
import subprocess
import sys
import tempfile
from pathlib import Path

import numba
import pytest

from whylift.trees import kernel_cache

SOURCE = """
from whylift.trees.compiling import integer, kernel

@kernel(integer, returns=integer)
def add_offset(value):
    return value + {offset}
"""


@pytest.fixture
def import_kernel(tmp_path, monkeypatch, capsys):
    """Imports a module of one kernel afresh, and returns the kernel's result for 0, its cache hits and stderr."""
    create_temporary_file = tempfile.TemporaryFile
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    (source_path := tmp_path / "install" / "offsets.py").parent.mkdir()

    def import_module(read_only=(), cache_directory=None, offset=1):
        def check_writable(*arguments, dir=None, **options):  # Numba's own check; a mode would not stop root
            if dir and Path(dir).relative_to(tmp_path).parts[0] in read_only:
                raise PermissionError(dir)
            return create_temporary_file(*arguments, dir=dir, **options)

        def read_caches():
            return {path: path.read_bytes() for name in read_only for path in (tmp_path / name).rglob("*.nb?")}

        monkeypatch.setattr(tempfile, "TemporaryFile", check_writable)
        monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / cache_directory) if cache_directory else "")
        kernel_cache._print_compile_notice.cache_clear()
        kernel_cache._print_no_cache_notice.cache_clear()
        source_path.write_text(SOURCE.format(offset=offset))
        specification = importlib.util.spec_from_file_location("offsets", source_path)
        monkeypatch.setitem(sys.modules, "offsets", module := importlib.util.module_from_spec(specification))
        caches = read_caches()
        specification.loader.exec_module(module)
        assert (read_caches(), numba.config.CACHE_LOCATOR_CLASSES) == (caches, "")
        return module.add_offset(0), sum(module.add_offset.stats.cache_hits.values()), capsys.readouterr().err

    return import_module


@pytest.mark.parametrize(
    ("populated_directory", "cache_directory", "read_only"),
    [
        (None, None, ["install"]),
        (None, None, ["install", "home"]),
        (None, "cache", ["install", "home", "cache"]),
        ("cache", "cache", ["cache"]),
        ("cache", "cache", ["install", "home", "cache"]),
    ],
)
def test_a_read_only_cache_is_loaded_silently(import_kernel, populated_directory, cache_directory, read_only):
    assert "Later runs skip this" in import_kernel(cache_directory=populated_directory)[2]
    assert import_kernel(read_only, cache_directory) == (1, 1, "")


def test_a_stale_read_only_cache_falls_back_to_a_writable_one(import_kernel):
    import_kernel()
    assert import_kernel(["install"], offset=20)[:2] == (20, 0)
    assert import_kernel(["install"], offset=20) == (20, 1, "")


def test_without_any_cache_the_kernel_compiles_with_a_notice(import_kernel):
    result, hit_count, stderr = import_kernel(["install", "home"])
    assert (result, hit_count, "on every run" in stderr, "Later runs" in stderr) == (1, 0, True, False)


def test_the_compile_command_imports_every_kernel_without_optional_dependencies():
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['jax', 'optax', 'pyspark', 'pyarrow', 'pandas']))\n"
        "from whylift.cli.main import main; main(['compile']); print(*sys.modules)"
    )
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    package = Path(kernel_cache.__file__).parents[1]
    expected_modules = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts)
        for path in package.rglob("*.py")
        if "whylift.trees.compiling" in path.read_text(encoding="utf-8")
    }
    assert expected_modules and expected_modules <= set(output.split())
