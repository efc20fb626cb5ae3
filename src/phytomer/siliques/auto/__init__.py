"""The default silique method: contract tubes to a skeleton, then label and link its nodes."""
