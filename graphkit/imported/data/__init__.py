"""Users' data as it is: arrays, pictures, TFRecords, or a `Dataset` of their own."""
