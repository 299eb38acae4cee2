"""All that touches a party's private rows."""
