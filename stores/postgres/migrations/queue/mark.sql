-- By this, the catalog alone tells a queue from an inbox.
ALTER TABLE {format} ADD CONSTRAINT evtoutbox_queue CHECK (kind = 'queue');
