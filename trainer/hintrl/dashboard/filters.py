"""What a link asks of one of a run's lists. A user's text only ever reaches SQL as a bound value."""

import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import BeforeValidator, Field

from hintrl.dashboard.paging import Paging
from hintrl_client.wire import StorableText
from hintrl_services.common.errors import invalid

# A form sends an empty field as an empty text.
_BlankAsNone = BeforeValidator(lambda value: None if value == "" else value)
OptionalIndex = Annotated[Annotated[int, Field(ge=0, lt=2**31)] | None, _BlankAsNone]
Search = Annotated[StorableText, Field(max_length=500)]
HINT_TEXT = "coalesce(g.hint, g.teacher_hint)"
"""In SQL, the hint of the group `g`, whether the sampler or only the teacher saw it."""


class Filters(Paging):
    q: Search = ""
    show: StorableText = ""
    step: OptionalIndex = None
    before: OptionalIndex = None
    """The step of the evaluation with which that of `step` is compared."""
    dataset: StorableText = ""
    hint: Annotated[Annotated[int, Field(ge=0, lt=2**63)] | None, _BlankAsNone] = None
    """The id of any group with the hint. Its text could be too long for a link."""

    @property
    def pattern(self) -> str:
        """The value of `:pattern` in the conditions that `search_condition` returns."""
        return f"%{re.sub('[%_!]', lambda match: '!' + match[0], self.q)}%"

    def search_condition(self, *columns: str) -> str:
        """Returns the SQL condition that one of the columns contains the search's text."""
        conditions = (f"lower({column}) LIKE lower(:pattern) ESCAPE '!'" for column in columns)
        return f"({' OR '.join(conditions)})" if self.q else "TRUE"

    def show_condition(self, conditions: Mapping[str, str]) -> str:
        """Returns the SQL condition that `show` names."""
        if self.show not in conditions:
            raise invalid(f"show must be one of: {', '.join(filter(None, conditions))}")
        return f"({conditions[self.show]})"
