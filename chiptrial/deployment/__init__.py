"""From a record to a running service, and from that back to the record."""
