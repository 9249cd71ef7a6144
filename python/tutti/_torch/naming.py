"""Makes a group's errors speak of the job's ranks, where the library knows only the group's."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tutti._errors import TuttiError

# As in "rank 2", "ranks 0 and 3" or "ranks 1, 4-7 and 9 more". "That one's" is another group.
_RANKS = re.compile(
    r"(?<!that one's )\b(rank \d+|ranks \d+(?:(?:, |-| and )\d+\b(?! more))*)", re.I
)
_MOST_LISTED = 16


class GroupName(NamedTuple):
    description: str
    global_ranks: Sequence[int]  # Empty for the default group.

    def part(self, description: str, ranks: Sequence[int]) -> "GroupName":
        return GroupName(description, [self.global_rank(rank) for rank in ranks])

    def global_rank(self, rank: int) -> int:
        return self.global_ranks[rank] if rank < len(self.global_ranks) else rank

    def label(self) -> str:
        """For the log and `tutti status`, which number the ranks within the group."""
        label = f'group "{self.description[:64]}"'
        ranks = list(self.global_ranks)
        if not ranks:
            return label
        listed: Sequence[object] = ranks
        if len(ranks) > _MOST_LISTED:
            step = ranks[1] - ranks[0]
            is_even = ranks == list(range(ranks[0], ranks[-1] + step, step))
            listed = [*ranks[:3], "...", ranks[-1]] if is_even else [*ranks[:_MOST_LISTED], "..."]
        return f"{label} (global ranks {', '.join(map(str, listed))}, numbered from 0 here)"

    def reword(self, error: TuttiError) -> TuttiError:
        text, rank = str(error), error.rank
        if text.startswith("timed out: "):
            text += "; a longer timeout for the group allows for slower ranks"
        if self.global_ranks:
            text = _RANKS.sub(lambda listed: self._renumbered(listed[0]), text)
            text += f' (in group "{self.description}"; ranks are global)'
        return type(error)(text, rank=None if rank is None else self.global_rank(rank))

    def _renumbered(self, listed: str) -> str:
        def renumber(run: re.Match[str]) -> str:
            first, last = int(run[1]), int(run[2] or run[1])
            ranks = [self.global_rank(rank) for rank in range(first, last + 1)]
            if last > first and ranks == list(range(ranks[0], ranks[-1] + 1)):
                return f"{ranks[0]}-{ranks[-1]}"
            return ", ".join(map(str, ranks))

        return re.sub(r"(\d+)(?:-(\d+))?", renumber, listed)
