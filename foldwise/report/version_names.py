"""How two versions are named where they stand side by side."""

from dataclasses import dataclass

from foldwise.report.formats import capitalized


@dataclass(frozen=True)
class VersionNames:
    """The names of two versions that are compared, and of their target."""

    before: str  # It is written as within a sentence, such as "version 1".
    after: str
    target: str | None

    @property
    def headings(self) -> tuple[str, str]:
        return capitalized(self.before), capitalized(self.after)
