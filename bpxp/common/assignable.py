"""A list that a property returns, in which assigning an item assigns the property."""

from typing import Any


class AssignableList(list[Any]):
    def __init__(self, owner: object, name: str, items: list[Any]) -> None:
        super().__init__(items)
        self._owner, self._name = owner, name

    def __setitem__(self, key: Any, value: Any) -> None:
        items = list(getattr(self._owner, self._name))
        items[key] = value
        setattr(self._owner, self._name, items)
        super().__setitem__(slice(None), getattr(self._owner, self._name))

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return list, (list(self),)
