"""Makes a group's errors speak of the job's ranks, where the library knows only the group's."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tutti._errors import TuttiError

# As in "rank 2", "ranks 0 and 3" or "ranks 1, 4-7 and 9 more". "That one's" is another group.
_RANKS = re.compile(
    r"(?<!that one's )\b(rank \d+|ranks \d+(?:(?:, |-| and )\d+\b(?! more))*)", re.I
)


class GroupName(NamedTuple):
    description: str
    global_ranks: Sequence[int]  # Empty for the default group.

    def part(self, description: str, ranks: Sequence[int]) -> "GroupName":
        return GroupName(description, [self.global_rank(rank) for rank in ranks])

    def global_rank(self, rank: int) -> int:
        return self.global_ranks[rank] if rank < len(self.global_ranks) else rank

    def reword(self, error: TuttiError) -> TuttiError:
        if not self.global_ranks:
            return error
        text = _RANKS.sub(lambda listed: self._renumbered(listed[0]), str(error))
        rank = None if error.rank is None else self.global_rank(error.rank)
        return type(error)(f'{text} (in group "{self.description}"; ranks are global)', rank=rank)

    def _renumbered(self, listed: str) -> str:
        def renumber(run: re.Match[str]) -> str:
            first, last = int(run[1]), int(run[2] or run[1])
            ranks = [self.global_rank(rank) for rank in range(first, last + 1)]
            if last > first and ranks == list(range(ranks[0], ranks[-1] + 1)):
                return f"{ranks[0]}-{ranks[-1]}"
            return ", ".join(map(str, ranks))

        return re.sub(r"(\d+)(?:-(\d+))?", renumber, listed)
