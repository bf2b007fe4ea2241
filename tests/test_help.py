"""Help, the manual page and completion, each in the program that shows it."""

import os
import re

import pytest
from harness import BUILD, MEMTALLY

SHARE = BUILD / "share"
MANUAL = SHARE / "man" / "man1" / "memtally.1"


def commands(box):
    return re.findall(r"^  (\w+)  +[A-Z]", box.memtally("--help").stdout, re.M)


def test_every_command_has_examples_and_the_manual_has_them_too(box):
    assert {"run", "report", "ls", "top", "diff", "export", "doctor"} <= set(commands(box))
    lint = box.execute("mandoc", "-Tlint", "-Werror", MANUAL)
    assert (lint.returncode, lint.stdout) == (0, "")
    manual = re.sub(".\b", "", box.execute("mandoc", "-Tascii", MANUAL).stdout)
    for command in commands(box):
        examples = box.memtally(command, "--help").stdout.partition("\nExample")[2]
        assert f"memtally {command}" in examples
        for line in examples.splitlines()[1:]:
            assert line.strip() in manual


SHELLS = {
    "bash": f"""
        source {SHARE}/bash-completion/completions/memtally
        read -ra COMP_WORDS <<<"$LINE"
        [[ $LINE == *" " ]] && COMP_WORDS+=("")
        COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _memtally memtally
        printf '%s\\n' "${{COMPREPLY[@]}}"
    """,
    # zsh completes only in its line editor, so this types into one and prints what it is offered.
    "zsh": f"""
        zmodload zsh/zpty
        zpty shell zsh -f
        zpty -w shell 'fpath=({SHARE}/zsh/site-functions $fpath); autoload compinit; compinit -Du'
        zpty -w shell 'compadd() {{ print -l -- ${{(P)2}} >offered; print FINI""SHED }}'
        zpty -wn shell "$LINE"$'\\t'
        zpty -r shell text '*FINISHED*'
        cat offered
    """,
    "fish": f"""
        source {SHARE}/fish/vendor_completions.d/memtally.fish
        complete -C "$LINE"
    """,
}


def complete(box, shell, line):
    path = f"{MEMTALLY.parent}:{os.environ['PATH']}"
    environment = {"LINE": line, "PATH": path, "HOME": str(box.folder), "TERM": "xterm"}
    flags = ["--no-config"] if shell == "fish" else []
    return sorted(box.execute(shell, *flags, "-c", SHELLS[shell], env=environment).stdout.split())


@pytest.mark.parametrize("shell", SHELLS)
def test_a_shell_completes_commands_options_values_and_runs(box, shell):
    box.run("true")
    (run,) = [path.name for path in box.runs.iterdir() if path.is_dir()]
    assert complete(box, shell, "memtally d") == ["diff", "doctor"]
    assert complete(box, shell, "memtally report --h") == ["--help", "--html"]
    assert complete(box, shell, "memtally export --format p") == ["perfetto", "pprof", "prometheus"]
    assert complete(box, shell, "memtally report --json ") == [run]


@pytest.mark.parametrize("words", [("report", "--html", ""), ("run", "--", "python", "--")])
def test_file_names_and_other_programs_are_left_to_the_shell(box, words):
    box.run("true")
    assert box.memtally("complete", *words).stdout == ""
