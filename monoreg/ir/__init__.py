"""A fitted table model as data. Frontends build it; the audit, repair and export read it."""
