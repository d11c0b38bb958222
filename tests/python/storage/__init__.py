"""Disks, object stores, HDFS and the Hub."""
