"""Reading OVN's Northbound and Southbound databases, and writing the Northbound one."""
