import subprocess
import sys

from support import hosts, outside, text


def test_the_example_of_grafting_in_memory(small_host, tmp_path):
    corpus, output = tmp_path / "text.txt", tmp_path / "out"
    corpus.write_text("\n".join(text.lines(text.CYRILLIC, 400, seed=1)), encoding="utf-8")
    example = outside.ROOT / "examples" / "graft_in_memory.py"
    options = ["--host", small_host("bytes"), "--tokens", "100", "--output", output]
    done = subprocess.run(
        [sys.executable, example, corpus, *options], capture_output=True, text=True, check=True
    )
    summary, _, before, after, _ = done.stdout.splitlines()
    assert summary == "100 of 1,100 ids have a new token."
    assert int(after.split()[1]) < int(before.split()[1])
    assert hosts.engine_of(output).get_vocab_size() == 1100
