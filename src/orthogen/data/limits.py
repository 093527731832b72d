"""The largest study that OrthoGen takes. Input past a limit is refused before it is encoded."""

from orthogen.errors import InputError

MAX_STEPS = 1_000
MAX_PLAN_STEPS = 50
MAX_PLANS = 20
MAX_TREATMENT_LEVELS = 20
MAX_JOINT_LEVELS = 40  # combinations of several treatments
MAX_CATEGORY_LEVELS = 200
MAX_OUTCOMES = 16
MAX_FEATURES = 1_000
MAX_ROWS = 25_000_000
MAX_VALUES = 400_000_000  # rows x columns, and rows x features
MAX_FILE_BYTES = 8 * 2**30  # unpacked
MAX_WORKBOOK_BYTES = 2**30
MAX_DRAWN_VALUES = 250_000_000  # patients x draws x outcomes, in one prediction
MIN_PATIENTS = 50
MIN_DISCLOSED = 5  # a saved model names no level, and keeps no estimate, that rests on fewer patients


def require_bytes(size: int, limit: int = MAX_FILE_BYTES) -> None:
    if size > limit:
        raise InputError(
            f"The file is past the limit of {limit >> 30} GiB, unpacked. Keep only the study's columns."
        )


def require_rows(rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(
            f"The table is past the limit of {MAX_ROWS:,} rows. Use fewer patients or a coarser step."
        )


def require_size(rows: int, width: int) -> None:
    require_rows(rows)
    if rows * width > MAX_VALUES:
        raise InputError(
            f"{rows} rows x {width} columns is past the limit of {MAX_VALUES:,} values. "
            "Use fewer columns or patients, or a coarser step."
        )
