"""Long work says what it is doing, at the level DEBUG. The command shows the latest line on a terminal."""

import logging

log = logging.getLogger("fl_client.progress")
step = log.debug
