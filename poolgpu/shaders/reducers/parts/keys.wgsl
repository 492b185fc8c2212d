// Signed integer keys that order cells as the reducer prefers them, the best highest. Comparing floats
// would flush denormals and drop NaN. Both zeros have one key, and every NaN has the highest.
const IS_DESCENDING = {{ reducer.prefers_least | lower }};
const IS_ABSOLUTE = {{ reducer.is_absolute | lower }};

{% set format = arithmetic.values %}
{% include "reducers/parts/keys64.wgsl" if format.bits == 64 else "reducers/parts/keys32.wgsl" %}

fn result_of(raw: Raw, tap: i32, is_empty: bool) -> Result {
    let value = {{ "raw & WITHOUT_SIGN" if reducer.is_absolute else "raw" }};
{% if "winners" in formats.targets %}
    return Result(select(value, EMPTY, is_empty), select(u32(tap), NO_WINNER, is_empty));
{% else %}
    return Result(select(value, EMPTY, is_empty));
{% endif %}
}
