from .client import (
    close_round as close_round,
    fetch as fetch,
    send as send,
    status as status,
    withdraw as withdraw,
)
from .serving import Listener as Listener, peer as peer, serve as serve
from .signing import Key as Key, load_signed as load_signed, sign as sign
from .training import train as train
