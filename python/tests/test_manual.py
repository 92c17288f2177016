"""The manual's examples do what it says."""

import re
import subprocess
import sys
from pathlib import Path

from conftest import TOKEN


def example(page, language):
    text = (Path(__file__).parents[2] / page).read_text()
    return re.search(f"```{language}\n(.*?)```", text, re.DOTALL)[1]


def test_the_readme_needs_nothing_but_the_wheel(program):
    process = program(example("README.md", "python"))
    assert (process.communicate()[0], process.returncode) == ("[0, 1, 4, 9, 16]\n", 0)


def test_a_proxy_is_not_asked_for_the_private_server(program):
    proxy = "import os; os.environ['http_proxy'] = os.environ['HTTP_PROXY'] = 'http://127.0.0.1:1'\n"
    assert program(proxy + example("README.md", "python")).communicate(timeout=90)[0] == "[0, 1, 4, 9, 16]\n"


def test_the_worker_of_the_protocols_page(group, tmp_path):
    script = example("docs/workers.md", "sh").replace("--worker", f"-g {group.name} --worker")
    env = {"SLACKWATER_URL": group.server.url, "SLACKWATER_TOKEN": TOKEN, "HOME": tmp_path}
    env["PATH"] = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    assert subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, env=env) == b"A\nB\n"


def test_the_guide_prints_what_it_says(program):
    guide = (Path(__file__).parents[2] / "docs/guides/python.md").read_text()
    source, output = (
        "".join(re.findall(f"```{kind}\n(.*?)```", guide, re.DOTALL)) for kind in ["python", "text"]
    )
    process = program(source)
    assert (process.communicate()[0], process.returncode) == (output, 0)
