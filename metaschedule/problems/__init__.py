"""What can be tuned besides tensor programs: functions, and the tables and logs of others."""
