"""From a row, in whichever columns its publisher chose, to a problem."""
