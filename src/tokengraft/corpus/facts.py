"""What reading found. It is stored with the counts, so that a cache hit can tell it too."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Facts:
    skipped: int = 0  # damaged places
    records: int = 0  # or lines, of plain text
    empty: int = 0  # records without text
    columns: tuple[str, ...] = ()
    sample: str = ""

    def __add__(self, other: "Facts") -> "Facts":
        return Facts(
            self.skipped + other.skipped,
            self.records + other.records,
            self.empty + other.empty,
            tuple(sorted({*self.columns, *other.columns})),
            self.sample or other.sample,
        )


def sample_of(block: bytes) -> str:
    """The start of the first line that is not blank."""
    lines = block[:4096].decode(errors="ignore").strip().splitlines()
    return lines[0][:100].rstrip() if lines else ""
