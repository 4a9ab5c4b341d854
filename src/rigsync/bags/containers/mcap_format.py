"""The fixed parts of MCAP's records, for its reader and its writer."""

from __future__ import annotations

import struct

MAGIC = b"\x89MCAP0\r\n"
# Every record begins with its opcode and the length of the rest.
RECORD = struct.Struct("<BQ")
# After that, a message has its channel id, sequence number, receive time and publish time.
MESSAGE = struct.Struct("<HIQQ")
# After that, a chunk has its first and last receive times, and the size and CRC of its records.
CHUNK = struct.Struct("<QQQI")
# From its opcode on, a message index has its length, its channel id and the size of its entries.
INDEX = struct.Struct("<BQHI")
# From its opcode on, with the magic that ends the file.
FOOTER = struct.Struct("<BQQQI8s")
