"""What drives a model, as it is stored where working it out again would run the user's code."""

from dataclasses import dataclass

from foldwise.core.models.effects import Effect


@dataclass(frozen=True)
class Importance:
    column: str
    share: float
    loss_increase: float | None = None  # When the column is shuffled. None without a target.
    std_error: float | None = None
    is_held_out: bool = True  # False where it is the final model's, on its training rows.

    @property
    def is_used(self) -> bool:
        """Whether the column moves any of the model's predictions."""
        return self.loss_increase != 0

    @property
    def is_clear(self) -> bool:
        """Whether the model gains by the column beyond noise."""
        return self.share > 0 and (self.loss_increase or 1) > 2 * (self.std_error or 0)


@dataclass(frozen=True)
class Explanation:
    importance: tuple[Importance, ...]
    effects: dict[str, Effect]
