"""Kernels that travel: by pickle, to Dask's workers, to other CPUs and into other environments."""

import os
import pickle
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lanewise as lw
from lanewise.primitives import relu, softmax
from support.processes import run_python

ROOT = Path(__file__).parents[2]
X = np.float32([[0, 0, -np.inf], [1, -np.inf, 1]])
EXPECTED = [[0.5, 0.5, 0], [0.5, 0, 0.5]]


def test_a_modules_kernel_pickles_by_name():
    softmax(X)
    assert pickle.loads(pickle.dumps(softmax)) is softmax
    copy = pickle.loads(pickle.dumps(softmax.options(target="portable", threads=1)))
    assert "target='portable' threads=1" in repr(copy)
    assert_allclose(copy(X), EXPECTED)


def test_compiled_code_pickles_as_its_recipe():
    compiled = softmax.compile(X.T, axis=0)
    for original in (compiled, lw.from_ir(compiled.ir())):
        assert_allclose(pickle.loads(pickle.dumps(original))(X.T).T, EXPECTED)


def test_a_notebooks_kernel_compiles_for_the_receivers_cpu():
    cloudpickle = pytest.importorskip("cloudpickle")
    notebook = {"__name__": "__main__", "lw": lw, "relu": relu, "WEIGHTS": lw.constant(np.arange(3.0))}
    exec("@lw.kernel\ndef gate(x):\n    return relu(x) * WEIGHTS", notebook)
    notebook["gate"](np.ones(3))
    script = """
        import pickle, sys, numpy as np
        gate = pickle.loads(bytes.fromhex(sys.argv[1]))
        print(gate(np.array([5.0, -1, 2])).tolist(), gate.compile(np.ones(3)).target.name)
    """
    sent = cloudpickle.dumps(notebook["gate"]).hex()
    assert run_python(script, sent, env={"LANEWISE_TARGET": "portable"}) == "[0.0, 0.0, 4.0] portable"


def test_spawned_processes(tmp_path):
    (tmp_path / "job.py").write_text(
        "import multiprocessing, numpy as np, lanewise as lw\n"
        "@lw.kernel\n"
        "def total(x):\n"
        "    return x.sum()\n"
        "if __name__ == '__main__':\n"
        "    total(np.ones(2**20))\n"
        "    with multiprocessing.get_context('spawn').Pool(1) as pool:\n"
        "        print(int(sum(pool.map(total.options(threads=2), [np.ones(2**20)] * 2))))\n"
    )
    assert subprocess.check_output([sys.executable, tmp_path / "job.py"], text=True, timeout=120) == "2097152\n"


def test_the_dask_example_on_a_cluster_of_processes():
    pytest.importorskip("distributed")
    script = """
        import sys
        from distributed import Client, LocalCluster
        options = dict(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0")
        with LocalCluster(processes=True, **options) as cluster, Client(cluster) as client:
            exec(open(sys.argv[1]).read())
            print(sum(client.run(lambda: lw.cache_info().python_calls).values()) > 0, lw.cache_info().traces)
    """
    assert run_python(script, ROOT / "examples/dask_blocks.py").endswith("True 0")


JOB = """
    import ml_dtypes, numpy as np, lanewise as lw
    from lanewise.primitives import matmul, softmax
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 256, (13, 70), np.uint8), rng.integers(-128, 128, (70, 21), np.int8)
    x = rng.standard_normal((600, 77), np.float32)
    narrow = lw.kernel(lambda x: (x.astype(np.float16), x.astype(ml_dtypes.bfloat16)))
    for _ in range(2):
        assert (matmul(a, lw.constant(b)) == a.astype(np.int64) @ b).all()
        assert np.allclose(softmax(x), np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
        assert all(y.tobytes() == x.astype(y.dtype).tobytes() for y in narrow(x))
    print(softmax.compile(x).target.name, lw.cache_info().compiles)
"""


@pytest.mark.heavy
@pytest.mark.parametrize(("cpu", "expected"), [("Haswell", "avx2"), ("Nehalem", "sse4.1")])
def test_older_cpus_share_a_cache_with_the_host(cpu, expected, cache_dir):
    if not shutil.which("qemu-x86_64") or os.uname().machine != "x86_64":
        pytest.skip("needs an x86 host with qemu-x86_64, from Debian's qemu-user")
    if (forced := os.environ.get("OPENBLAS_CORETYPE", cpu)) != cpu:
        pytest.skip(f"OPENBLAS_CORETYPE holds NumPy to code for {forced}, which {cpu} may not run")
    host, emulator = run_python(JOB).split()[0], ["qemu-x86_64", "-cpu", cpu]
    assert run_python(JOB, prefix=emulator, timeout=600).split()[0] == expected
    assert run_python(JOB, prefix=emulator, timeout=600) == f"{expected} 0"
    assert run_python(JOB) == f"{host} 0"


@pytest.mark.heavy
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_runs_when_installed_elsewhere(source, tmp_path, cache_dir):
    def run(*command):
        subprocess.run(list(map(str, command)), check=True, cwd=tmp_path, timeout=600)

    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("needs git and a checkout")
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        pytest.importorskip("build")
        run("git", "clone", "--quiet", ROOT, "clone")
        run(sys.executable, "-m", "build", "--outdir", "dist", "clone")
        (requirement,) = (tmp_path / "dist").glob("*.whl")
    run(sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", "site", requirement)
    assert {path.name.partition("-")[0] for path in (tmp_path / "site").iterdir()} == {"lanewise", "bin"}
    # Without `site`, the editable install's hook is not loaded, and only its dependencies are visible.
    path = os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib"), sysconfig.get_path("platlib")])
    script = JOB + "    print(lw.__file__)"
    output = run_python(script, flags=["-S"], env={"PYTHONPATH": path}, cwd=tmp_path)
    assert output.endswith(str(tmp_path / "site/lanewise/__init__.py"))
