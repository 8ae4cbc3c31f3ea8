"""The examples in a manual, whether today's or a released one."""

import re
import subprocess
import sys
import textwrap


def blocks(text, language="python"):
    found = re.findall(rf"^ *```{language}\n(.*?)^ *```", text, re.DOTALL | re.MULTILINE)
    return list(map(textwrap.dedent, found))


def assert_the_pages_tests_pass(root, folder):
    """Save the files that "Test an agent" shows, and run pytest on them with no JVM."""
    page = (root / "docs/how-to/test-an-agent.md").read_text()
    for name, code in re.findall(r"```(?:python|yaml)\n# ([\w.]+)\n(.*?)```", page, re.DOTALL):
        with (folder / name).open("a") as file:
            file.write(f"{code}\n\n")
    (folder / "conftest.py").write_text("import sys\nsys.modules['pyflink'] = None\n")
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=folder, capture_output=True, text=True)
    assert f"{page.count('def test_')} passed" in done.stdout, done.stdout
