"""The completion scripts in their shells, against what --help lists."""

import re
import shlex

from scripted import ScriptCase, find, main

# zsh completes only in a terminal. This one prints each match, and then leaves.
ZSH_TERMINAL = r"""
zmodload zsh/zpty
print -r -- '
PS1= fpath=($PWD $fpath); autoload -U compinit; compinit -u -D
compadd() {
  if [[ ${@[1,(i)(-|--)]} == *-(O|A|D)\ * ]]; then builtin compadd "$@"; return; fi
  local -a found; builtin compadd -A found "$@"; print -l -- $found >>matches; builtin compadd "$@"
}
finish() { zle complete-word; BUFFER=exit; zle accept-line }
zle -N finish; bindkey "^I" finish' >setup
: >matches
zpty shell zsh -f -i
zpty -w shell 'source ./setup'
zpty -wn shell "$1"$'\t'
while zpty -r shell line; do :; done
cat matches
"""


class Completion(ScriptCase):
    def complete(self, line: str) -> set[str]:
        raise NotImplementedError

    def check_completion(self) -> None:
        (self.folder / "report.txt").touch()
        subcommands = re.findall(r"^  (\w+)  +[A-Z]", self.run_script("tutti --help"), re.MULTILINE)
        self.assertIn("bench", subcommands)
        self.assertLessEqual(set(subcommands), self.complete("tutti "))
        for name in subcommands:
            listed = re.findall(
                r"^  (?:-\w,)?(--[\w-]+)", self.run_script(f"tutti {name} --help"), re.MULTILINE
            )
            self.assertLessEqual(set(listed), self.complete(f"tutti {name} --"))
        self.assertEqual(self.complete("tutti bench --device g"), {"gpu"})
        self.assertIn("all_gather", self.complete("tutti bench all_"))
        self.assertEqual(self.complete("tutti audit rep"), {"report.txt"})
        self.assertEqual(self.complete("tutti run --library rep"), {"report.txt"})
        self.assertIn("printenv", self.complete("tutti run -n 2 printe"))


class Bash(Completion):
    def complete(self, line: str) -> set[str]:
        words = line.split(" ")
        script = f"""set +e; source <(tutti --completion bash)
            COMP_WORDS=({shlex.join(words)}) COMP_CWORD={len(words) - 1}
            _tutti; echo "${{COMPREPLY[@]}}" """
        return set(self.run_script(script).split())

    def test_completion(self) -> None:
        self.check_completion()
        self.assertIn("not one of bash", self.run_script("tutti --completion csh", status=2))


class Zsh(Completion):
    def complete(self, line: str) -> set[str]:
        return set(self.run_script(f"zsh -f terminal.zsh {shlex.quote(line)}").split())

    def test_completion(self) -> None:
        find("zsh")
        (self.folder / "terminal.zsh").write_text(ZSH_TERMINAL)
        self.run_script("tutti --completion zsh >_tutti")
        self.check_completion()


class Fish(Completion):
    def complete(self, line: str) -> set[str]:
        commands = shlex.quote(f"source tutti.fish; complete --do-complete '{line}'")
        return set(self.run_script(f"fish --no-config -c {commands} | cut -f1").split())

    def test_completion(self) -> None:
        find("fish")
        self.variables["HOME"] = str(self.folder)
        self.run_script("tutti --completion fish >tutti.fish")
        self.check_completion()


if __name__ == "__main__":
    main()
