"""recipes.csv: the recipes that were loaded while the run went on, which a replay loads at the same frames."""

import csv
from pathlib import Path

from lastream.errors import InputError
from lastream.inspection.recipe import Recipe
from lastream.outputs.run_folder import MAX_MANIFEST_BYTES
from lastream.outputs.table import Table
from lastream.runtime.messages import Message, RecipeChange

NAME = "recipes.csv"


class RecipesTable(Table[RecipeChange]):
    name = NAME
    unit = "recipes"
    columns = ("recipe", "frame", "part")

    def pick(self, message: Message) -> RecipeChange | None:
        return message if isinstance(message, RecipeChange) else None

    def write(self, item: RecipeChange) -> None:
        self.append([(item.number, item.frame, item.recipe.model_dump_json(exclude_defaults=True))])


def read_changes(run_folder: Path) -> list[RecipeChange]:
    """A run without a recipe has no such table, and no changes."""
    path = run_folder / NAME
    if not path.exists():
        return []
    csv.field_size_limit(MAX_MANIFEST_BYTES)  # a recipe holds its pictures
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        return [RecipeChange(int(r["recipe"]), int(r["frame"]), Recipe.model_validate_json(r["part"])) for r in rows]
    except (OSError, ValueError, KeyError, TypeError, csv.Error) as error:
        raise InputError(f"{path} is not as lastream wrote it: {str(error).splitlines()[0]}.") from error
