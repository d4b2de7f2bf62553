"""Why a comparison is fair: each design turns a study into evidence."""
