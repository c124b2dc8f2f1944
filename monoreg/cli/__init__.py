"""The `monoreg` program, with one module for each verb."""
