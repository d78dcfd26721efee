"""Files in and out: tables, saved models and exports."""
