import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from testproject import providers
from testproject.demo.services import serving
from testproject.pipeline import client
from tests.install_check.browser import Browser

ROOT = Path(__file__).parents[1]

pytestmark = pytest.mark.sqlite  # the demo has a database of its own


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "files").mkdir()
    return tmp_path / "files"


@pytest.fixture
def demo(tmp_path):
    """Starts the demo, and afterwards checks that it left no file and no process."""
    home, started = tmp_path / "tmp 100%", []
    home.mkdir()

    def start(*arguments, **env):
        command = [sys.executable, "-m", "testproject.demo", *arguments]
        env = {**os.environ, "TMPDIR": str(home), **env}
        started.append(
            subprocess.Popen(command, cwd=ROOT, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        )
        return started[-1]

    yield start
    for process in started:
        with process:
            process.terminate()
            if not process.stdout.closed:
                print(process.stdout.read())  # of a demo that a failed test left running
    assert not list(home.iterdir())


def test_it_sends_each_text_file_of_an_untidy_folder(demo, folder, tmp_path):
    (folder / "below").mkdir()
    (folder / "below" / "plain.txt").write_text("plain words")
    (folder / "latin-1.txt").write_bytes("déjà vu".encode("latin-1"))
    (folder / "utf-16.txt").write_text("wide letters", encoding="utf-16")
    (folder / "-a\nname \x1b[31m%s.txt").write_text("an odd name")
    with (folder / "huge.log").open("w") as huge:
        huge.write("many lines\n" * 1000)
        huge.truncate(2**32)
    (folder / "image.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
    (folder / "empty").touch()
    (folder / "dangling").symlink_to("nowhere")
    os.mkfifo(folder / "pipe")
    (folder / ".env").write_text("hidden")

    with serving(providers.Server()) as proxy:  # it would answer 404
        process = demo(folder, http_proxy=proxy.url, no_proxy="", DATABASE_URL=f"sqlite:///{tmp_path}/theirs")
        output, _ = process.communicate(timeout=60)

    assert process.returncode == 0, output
    assert "unreadable: 4." in output
    assert re.search(r"requests +5 +5\n", output)
    assert re.search(r"refused as over a limit +0 +0\n", output)
    assert "\x1b" not in output
    assert not (tmp_path / "theirs").exists()


@pytest.mark.parametrize(("name", "message"), [(".", "holds no text file"), ("missing", "is not a folder")])
def test_it_refuses_a_folder_with_nothing_to_send(demo, folder, name, message):
    process = demo(folder / name)
    assert message in process.communicate(timeout=60)[0]
    assert process.returncode == 2


def test_it_serves_the_site_until_ctrl_c(demo, folder):
    (folder / "plain.txt").write_text("plain words")
    process, output = demo(folder, "--serve"), ""
    for line in process.stdout:
        output += line
        if re.search(r" [1-9]\d*/\d+ summaries", line):
            break
    site, password = re.search(r"(http://[\d.:]+)", output)[1], re.search(r"password (\S+)", output)[1]
    assert "plain.txt" in Browser(site, "demo", password).open("/admin/pipeline/document/")

    cluster = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGINT)

    assert "peak concurrency" in process.communicate(timeout=60)[0]
    assert process.returncode == 0
    assert cluster
    assert not psutil.wait_procs(cluster, timeout=10)[1]


def test_a_provider_counts_refusals_apart_from_rests(settings):
    with serving(providers.Server()) as server:
        settings.PROVIDERS_URL = server.url
        provider = server.providers["alpha"] = providers.Provider(concurrency=1, latency=0, rests_every=3)
        provider.begin(tokens=1)
        with pytest.raises(client.TooManyRequests) as over:
            client.summarize("alpha", "one too many")
        provider.end()
        with pytest.raises(client.TooManyRequests) as rest:
            client.summarize("alpha", "the third")
        with pytest.raises(providers.Refused):
            provider.begin(tokens=providers.TOKENS)

    assert (over.value.retry_after, rest.value.retry_after) == (None, "1")
    assert (provider.peak, provider.refusals, provider.rests) == (2, 2, 1)
