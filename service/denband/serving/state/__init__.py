"""What the store holds: one module for each kind of record, with every operation on it.

The use cases put these operations together into transactions. Fields are stored by position, so a new one goes last
and has a default. Any other change to a layout needs an upgrade in `store/upgrades.py`.
"""

from denband.store.operations import Operation

Transaction = list[Operation]
