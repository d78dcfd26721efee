"""The one fitted model: a plain value that leads from raw columns to answers."""

from bpxp.fitted.column import Column
from bpxp.fitted.member import Member
from bpxp.fitted.model import FittedModel, describe
from bpxp.fitted.schema import Schema

__all__ = ["Column", "FittedModel", "Member", "Schema", "describe"]
