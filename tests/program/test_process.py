"""`graphkit run` stands where `python` stood. These programs do not import TensorFlow."""

import pickle
import signal
import subprocess
import sys

import pytest

from graphkit.program.roots import default_roots, python_files
from graphkit.tf1_shim.missing import MissingError
from graphkit.tf1_shim.remedies import CONTRIB, remedy
from support.cli import contents, graphkit
from support.programs import RUN, run_program, write_files

pytestmark = pytest.mark.slow

_LOOKS_AROUND = """
    import os, pickle, sys
    class Own: pass
    print(sys.argv[1:], __name__, __package__, os.getcwd(), sys.path[0], os.path.basename(__file__))
    print(sys.stdin.read(), type(pickle.loads(pickle.dumps(Own()))), 7 / 2, map(str, []).__class__)
    print("numpy" in sys.modules, "click" in sys.modules, sys.modules["sitecustomize"].MARK)
    sys.exit(7)
"""


@pytest.mark.parametrize("target", [["pkg/main.py"], ["-m", "pkg.main"], ["-mpkg.main"], ["pkg"]])
def test_a_program_sees_what_python_would_show_it(tmp_path, target):
    files = {"pkg/main.py": _LOOKS_AROUND, "pkg/__main__.py": _LOOKS_AROUND}
    write_files(tmp_path, files | {"site/sitecustomize.py": "MARK = 'chained'"})
    words = [*target, "--xla", "-h", "--", "-m", "a b", "", "--check"]
    site = {"PYTHONPATH": str(tmp_path / "site")}
    ours = run_program(tmp_path, "--root", "pkg", *words, status=7, stdin="typed", **site)
    theirs = subprocess.run(
        [sys.executable, *words],
        cwd=tmp_path,
        input="typed",
        text=True,
        capture_output=True,
        env=site,
    )
    assert "chained" in theirs.stdout
    assert (ours.stdout, ours.stderr) == (theirs.stdout, "")


def test_signals_reach_the_program_in_the_process_that_the_user_started(tmp_path):
    text = """
        import os, signal, sys, time
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(5))
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        print(os.getpid())
        time.sleep(60)
    """
    write_files(tmp_path, {"wait.py": text})
    for number, status in [(signal.SIGTERM, 5), (signal.SIGINT, -signal.SIGINT)]:
        command = [*RUN, "-u", "wait.py"]
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
            assert int(process.stdout.readline()) == process.pid
            process.send_signal(number)
            assert process.wait(30) == status


def test_python_2_reaches_every_own_file_and_child_process_but_no_other_library(tmp_path):
    files = {
        "repo/bin/main.py": """
            import imp, multiprocessing, os, subprocess, sys
            sys.path.append(os.path.join(os.path.dirname(__file__), "../../added"))
            sys.path.append(".")
            import beside, modern, pkg.inner

            def work(name):
                os.write(1, "%s %s\\n" % (name, map(lambda n: n / 2, [7])))

            if __name__ == "__main__" and sys.argv[1:]:
                work(sys.argv[1])
            elif __name__ == "__main__":
                config = imp.load_source("config", "config.py")
                work([beside.HALF, pkg.inner.HALF, config.HALF, modern.HALF])
                for method in ("fork", "spawn"):
                    child = multiprocessing.get_context(method).Process(target=work, args=[method])
                    child.start()
                    child.join()
                subprocess.check_call([sys.executable, "-u", __file__, "script"])
                subprocess.check_call([sys.executable, "-um", "bin.main", "module"])
                os.environ["PYTHONPATH"] = os.path.abspath("../library")
                os.system("python bin/main.py shell")
                bare = {"PYTHONPATH": "../library", "XDG_CACHE_HOME": "../cache"}
                subprocess.check_call([sys.executable, __file__, "bare"], env=bare)
                os.mkdir("gone"), os.chdir("gone"), os.rmdir("../gone")
                subprocess.check_call([sys.executable, "-c", "pass"])
        """,
        "repo/pkg/__init__.py": "",
        "repo/pkg/inner.py": "import json\nHALF = json.HALF",
        "repo/pkg/json.py": "HALF = 7 / 2",
        "repo/config.py": "HALF = 7 / 2",
        "repo/tools/unused.py": "print 'the only sign'",
        "added/beside.py": "HALF = 7 / 2",
        "library/modern.py": "HALF = 7 / 2",
    }
    write_files(tmp_path, files)
    before = contents(tmp_path / "repo")
    others = {"PYTHONPATH": str(tmp_path / "library"), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    done = run_program(tmp_path / "repo", "bin/main.py", **others)
    names = ["[3, 3, 3, 3.5]", "fork", "spawn", "script", "module", "shell", "bare"]
    assert done.stdout.splitlines() == [f"{name} [3]" for name in names]
    assert [line.count("unused.py is Python 2") for line in done.stderr.splitlines()] == [1]
    assert contents(tmp_path / "repo") == before


def test_a_traceback_has_the_users_lines_alone_and_ends_with_a_remedy(tmp_path):
    write_files(
        tmp_path, {"main.py": "import part", "part.py": "\nx = 1\nprint(len(xrange(7 / 2)))"}
    )
    lines = run_program(tmp_path, "main.py", status=1).stderr.splitlines()
    assert [line.split("/")[-1] for line in lines if line.startswith("  File")] == [
        'main.py", line 1, in <module>',
        'part.py", line 2, in <module>',
    ]
    assert lines[-1].startswith(f"graphkit: {tmp_path}/part.py, line 2: ")
    assert lines[-1].endswith("graphkit run --python2")
    assert run_program(tmp_path, "--python2", "main.py").stdout == "3\n"


def test_the_remedy_follows_errors_in_threads_and_children_and_those_raised_anew(tmp_path):
    text = """
        import multiprocessing, threading
        def work():
            import not_a_package
        for kind in (threading.Thread, multiprocessing.Process):
            worker = kind(target=work)
            worker.start()
            worker.join()
        try:
            work()
        except ImportError:
            raise RuntimeError("no model")
    """
    write_files(tmp_path, {"main.py": text, "typo.py": "x = (1))"})
    lines = run_program(tmp_path, "main.py", status=1).stderr.splitlines()
    advice = f"graphkit: {tmp_path}/main.py, line 3: not_a_package is not installed."
    assert sum(line.startswith(advice) for line in lines) == 3
    assert "Python 2" not in run_program(tmp_path, "typo.py", status=1).stderr


def test_a_missing_name_is_known_by_the_text_that_a_worker_sends_back():
    error = pickle.loads(pickle.dumps(MissingError("tf.contrib.gan.losses")))
    assert remedy(RuntimeError(f"In a py_func: {error}"), False).endswith(CONTRIB["gan"])


def test_libraries_get_the_standard_module_that_a_programs_file_is_named_like(tmp_path):
    text = """
        import queue, secrets
        import numpy
        from concurrent.futures import ThreadPoolExecutor
        import queue as again
        print(ThreadPoolExecutor().submit(numpy.random.randint, 1).result(), again is queue)
        print(queue.OWN, secrets.OWN)
    """
    write_files(tmp_path, {"main.py": text, "queue.py": "OWN = 1", "secrets.py": "OWN = 2"})
    assert run_program(tmp_path, "main.py").stdout == "0 True\n1 2\n"


def test_a_script_that_python_2_could_not_run_is_not_turned_by_a_file_beside_it(tmp_path):
    files = {"main.py": "import part; print(f'{part.HALF}')", "part.py": "HALF = 7 / 2"}
    write_files(tmp_path, files | {"unused.py": "print 'old'"})
    assert run_program(tmp_path, "main.py").stdout == "3.5\n"
    write_files(tmp_path, {"either.py": "import part; print(part.HALF)"})
    unsure = run_program(tmp_path, "either.py")
    assert (unsure.stdout, "add --python3" in unsure.stderr) == ("3\n", True)
    assert run_program(tmp_path, "--python3", "either.py").stdout == "3.5\n"


def test_a_missing_script_is_named():
    assert "trian.py does not exist" in graphkit("run", "trian.py", status=2).stderr
    assert "no module trian" in graphkit("run", "--check", "-m", "trian.x", status=2).stderr


def test_roots_hold_the_source_but_not_environments_or_data(tmp_path, monkeypatch):
    others = [".git/a.py", "env/pyvenv.cfg", "env/b.py", "lib/site-packages/c.py", "data/deep/d.py"]
    own = ["src/train.py", "src/nets/vgg.py", "setup.py"]
    write_files(
        tmp_path, dict.fromkeys([*own, *others, *(f"data/{n}.png" for n in range(300))], "")
    )
    monkeypatch.chdir(tmp_path)
    roots = default_roots(tmp_path / "src/train.py")
    assert list(python_files(roots)) == [tmp_path / name for name in own]
    for working in (tmp_path / "data", "/"):
        monkeypatch.chdir(working)
        assert default_roots(tmp_path / "src/train.py") == [tmp_path / "src"]
