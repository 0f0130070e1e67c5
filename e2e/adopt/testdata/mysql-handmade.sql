-- If a lock times out, run this again.
DELIMITER ;;
SET NAMES utf8mb4, sql_mode = 'NO_ENGINE_SUBSTITUTION', time_zone = '+00:00', lock_wait_timeout = 60, sql_safe_updates = 0, autocommit = 0;;
SET lock_wait_timeout = 1;;

DROP PROCEDURE IF EXISTS `test_adopted_earlier`.`evtoutbox_copy_563bbc5eaae5905b`;;

CREATE PROCEDURE `test_adopted_earlier`.`evtoutbox_copy_563bbc5eaae5905b`(most BIGINT) SQL SECURITY INVOKER
copying: BEGIN
    DECLARE key_1 bigint;
    DECLARE value_1, value_2, value_3, value_4, value_5 LONGBLOB;
    DECLARE finished BOOL DEFAULT FALSE;
    DECLARE unsent CURSOR FOR SELECT `test_adopted_earlier`.`events`.`id`, CONVERT(`test_adopted_earlier`.`events`.`id` USING utf8mb4), CONVERT(`test_adopted_earlier`.`events`.`type` USING utf8mb4), CONVERT(`test_adopted_earlier`.`events`.`aggregate_id` USING utf8mb4), CONVERT(`test_adopted_earlier`.`events`.`body` USING utf8mb4), NULL FROM `test_adopted_earlier`.`events` WHERE `test_adopted_earlier`.`events`.`sent_at` IS NULL ORDER BY `test_adopted_earlier`.`events`.`id`, `test_adopted_earlier`.`events`.`id` LIMIT most;
    DECLARE CONTINUE HANDLER FOR NOT FOUND SET finished = TRUE;
    SET @evtoutbox_copied = 0;
    IF EXISTS (SELECT 1 FROM information_schema.triggers WHERE event_object_schema = 'test_adopted_earlier' AND event_object_table = 'events' AND CAST(event_object_table AS BINARY) = _binary 'events' AND LOCATE('evtoutbox_forward_', trigger_name) = 1) THEN
        LEAVE copying;
    END IF;
    OPEN unsent;
    LOOP
    FETCH unsent INTO key_1, value_1, value_2, value_3, value_4, value_5;
    IF finished THEN
        LEAVE copying;
    END IF;
    UPDATE `test_adopted_earlier`.`events` SET `sent_at` = CURRENT_TIMESTAMP WHERE `test_adopted_earlier`.`events`.`id` = key_1 AND `test_adopted_earlier`.`events`.`sent_at` IS NULL;
    IF ROW_COUNT() = 0 THEN
        SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'a row could not be marked as sent; stop the old relay, and try again';
    END IF;
    BEGIN
        DECLARE new_id, new_topic, new_key, new_headers, whole, label LONGBLOB;
        DECLARE fault TEXT CHARACTER SET utf8mb4;
        DECLARE place, part, parts INT DEFAULT 0;
        SET new_id = CONCAT(_binary 'events-', LEFT(value_1, 256)), new_topic = CONCAT(_binary '', LEFT(value_2, 256), _binary ''), new_key = value_3;
        SET new_headers = NULLIF(value_5, ''), fault = CASE
            WHEN new_id IS NOT NULL AND NOT IF(LENGTH(new_id) BETWEEN 1 AND 255, IF(LENGTH(JSON_QUOTE(CONVERT(CONVERT(new_id USING latin1) USING utf8mb4))) = LENGTH(TRIM(new_id)) + 2 AND LOCATE(x'7f', new_id) = 0, TRUE, LOWER(HEX(new_id)) REGEXP '^(?!20)([2-6].|7[^f]|c2[ab].|(c[3-9a-f]|d.|e0[ab].|e[1-9abcef][89ab].|ed[89].|(f0[9ab]|f[1-3][89ab]|f48).[89ab].)[89ab].)+(?<!20)$'), FALSE) THEN 'its ID must be 1 to 255 bytes of UTF-8, with no control characters and no space at either end'
            WHEN new_topic IS NULL THEN 'its topic is NULL'
            WHEN NOT IF(LENGTH(new_topic) BETWEEN 1 AND 255, IF(LENGTH(JSON_QUOTE(CONVERT(CONVERT(new_topic USING latin1) USING utf8mb4))) = LENGTH(TRIM(new_topic)) + 2 AND LOCATE(x'7f', new_topic) = 0, TRUE, LOWER(HEX(new_topic)) REGEXP '^(?!20)([2-6].|7[^f]|c2[ab].|(c[3-9a-f]|d.|e0[ab].|e[1-9abcef][89ab].|ed[89].|(f0[9ab]|f[1-3][89ab]|f48).[89ab].)[89ab].)+(?<!20)$'), FALSE) THEN 'its topic must be 1 to 255 bytes of UTF-8, with no control characters and no space at either end'
            WHEN LENGTH(new_key) > 0 AND NOT IF(LENGTH(new_key) BETWEEN 1 AND 255, IF(LENGTH(JSON_QUOTE(CONVERT(CONVERT(new_key USING latin1) USING utf8mb4))) = LENGTH(TRIM(new_key)) + 2 AND LOCATE(x'7f', new_key) = 0, TRUE, LOWER(HEX(new_key)) REGEXP '^(?!20)([2-6].|7[^f]|c2[ab].|(c[3-9a-f]|d.|e0[ab].|e[1-9abcef][89ab].|ed[89].|(f0[9ab]|f[1-3][89ab]|f48).[89ab].)[89ab].)+(?<!20)$'), FALSE) THEN 'its key must be 1 to 255 bytes of UTF-8, with no control characters and no space at either end'
            WHEN value_4 IS NULL THEN 'its payload is NULL'
        END;
        IF LENGTH(value_4) > 8388608 THEN
            SET fault = 'its payload is over 8388608 bytes';
        ELSEIF LENGTH(new_headers) > 262144 THEN
            SET fault = 'its headers are over 32768 bytes';
        END IF;
        IF fault IS NULL AND new_id IS NOT NULL THEN
            BEGIN
                DECLARE EXIT HANDLER FOR 1062 SET fault = 'its ID is that of another message in the outbox';
                INSERT INTO `test_adopted_earlier`.`evtoutbox` (id, topic, ordering_key, payload, headers) VALUES (new_id, new_topic, new_key, COALESCE(value_4, ''), new_headers);
            END;
        END IF;
        IF fault IS NULL AND new_id IS NULL THEN
            INSERT INTO `test_adopted_earlier`.`evtoutbox` (topic, ordering_key, payload, headers) VALUES (new_topic, new_key, COALESCE(value_4, ''), new_headers);
        END IF;
        /* Of a refused row, the payload and each other long value are kept in parts, and the short values in headers. */
        WHILE fault IS NOT NULL AND place < 5 DO
            SET place = place + 1, whole = ELT(place, value_1, value_2, value_3, value_4, NULL), label = ELT(place, 'id', 'type', 'aggregate_id', 'body', ''), part = 0;
            SET parts = GREATEST(place = 4, IF(LENGTH(whole) > 255, CEIL(LENGTH(whole) / 4194304), 0));
            WHILE part < parts DO
                SET part = part + 1;
                INSERT INTO `test_adopted_earlier`.`evtoutbox` (topic, ordering_key, payload, headers)
                VALUES (IF(IF(LENGTH(new_topic) BETWEEN 1 AND 255, IF(LENGTH(JSON_QUOTE(CONVERT(CONVERT(new_topic USING latin1) USING utf8mb4))) = LENGTH(TRIM(new_topic)) + 2 AND LOCATE(x'7f', new_topic) = 0, TRUE, LOWER(HEX(new_topic)) REGEXP '^(?!20)([2-6].|7[^f]|c2[ab].|(c[3-9a-f]|d.|e0[ab].|e[1-9abcef][89ab].|ed[89].|(f0[9ab]|f[1-3][89ab]|f48).[89ab].)[89ab].)+(?<!20)$'), FALSE), new_topic, 'adopt.refused'), IF(IF(LENGTH(new_key) BETWEEN 1 AND 255, IF(LENGTH(JSON_QUOTE(CONVERT(CONVERT(new_key USING latin1) USING utf8mb4))) = LENGTH(TRIM(new_key)) + 2 AND LOCATE(x'7f', new_key) = 0, TRUE, LOWER(HEX(new_key)) REGEXP '^(?!20)([2-6].|7[^f]|c2[ab].|(c[3-9a-f]|d.|e0[ab].|e[1-9abcef][89ab].|ed[89].|(f0[9ab]|f[1-3][89ab]|f48).[89ab].)[89ab].)+(?<!20)$'), FALSE), new_key, NULL), COALESCE(SUBSTRING(whole, (part - 1) * 4194304 + 1, 4194304), ''),
                    JSON_OBJECT('Outbox-Refused', CONCAT('a row of `test_adopted_earlier`.`events` could not be forwarded: ', fault, '; this is part ', part, ' of ', parts, ' of its column ', CONVERT(label USING utf8mb4)),
                        'Column-id', COALESCE(IF(IF(LENGTH(value_1) BETWEEN 1 AND 255, IF(LENGTH(JSON_QUOTE(CONVERT(CONVERT(value_1 USING latin1) USING utf8mb4))) = LENGTH(TRIM(value_1)) + 2 AND LOCATE(x'7f', value_1) = 0, TRUE, LOWER(HEX(value_1)) REGEXP '^(?!20)([2-6].|7[^f]|c2[ab].|(c[3-9a-f]|d.|e0[ab].|e[1-9abcef][89ab].|ed[89].|(f0[9ab]|f[1-3][89ab]|f48).[89ab].)[89ab].)+(?<!20)$'), FALSE), CONVERT(value_1 USING utf8mb4), CONCAT('base64:', REPLACE(TO_BASE64(LEFT(value_1, 255)), CHAR(10 USING ascii), ''))), 'NULL'),
                        'Column-type', COALESCE(IF(IF(LENGTH(value_2) BETWEEN 1 AND 255, IF(LENGTH(JSON_QUOTE(CONVERT(CONVERT(value_2 USING latin1) USING utf8mb4))) = LENGTH(TRIM(value_2)) + 2 AND LOCATE(x'7f', value_2) = 0, TRUE, LOWER(HEX(value_2)) REGEXP '^(?!20)([2-6].|7[^f]|c2[ab].|(c[3-9a-f]|d.|e0[ab].|e[1-9abcef][89ab].|ed[89].|(f0[9ab]|f[1-3][89ab]|f48).[89ab].)[89ab].)+(?<!20)$'), FALSE), CONVERT(value_2 USING utf8mb4), CONCAT('base64:', REPLACE(TO_BASE64(LEFT(value_2, 255)), CHAR(10 USING ascii), ''))), 'NULL'),
                        'Column-aggregate_id', COALESCE(IF(IF(LENGTH(value_3) BETWEEN 1 AND 255, IF(LENGTH(JSON_QUOTE(CONVERT(CONVERT(value_3 USING latin1) USING utf8mb4))) = LENGTH(TRIM(value_3)) + 2 AND LOCATE(x'7f', value_3) = 0, TRUE, LOWER(HEX(value_3)) REGEXP '^(?!20)([2-6].|7[^f]|c2[ab].|(c[3-9a-f]|d.|e0[ab].|e[1-9abcef][89ab].|ed[89].|(f0[9ab]|f[1-3][89ab]|f48).[89ab].)[89ab].)+(?<!20)$'), FALSE), CONVERT(value_3 USING utf8mb4), CONCAT('base64:', REPLACE(TO_BASE64(LEFT(value_3, 255)), CHAR(10 USING ascii), ''))), 'NULL')));
            END WHILE;
        END WHILE;
    END;
    SET @evtoutbox_copied = @evtoutbox_copied + 1;
    END LOOP;
END;;

LOCK TABLES `test_adopted_earlier`.`events` WRITE, `test_adopted_earlier`.`evtoutbox` WRITE;;

CALL `test_adopted_earlier`.`evtoutbox_copy_563bbc5eaae5905b`(9223372036854775807);;

COMMIT;;

DROP TRIGGER IF EXISTS `test_adopted_earlier`.`evtoutbox_forward_b353a5369729ef7f`;;

CREATE TRIGGER `test_adopted_earlier`.`evtoutbox_forward_b353a5369729ef7f` AFTER INSERT ON `test_adopted_earlier`.`events` FOR EACH ROW
IF @evtoutbox_marked_563bbc5e OR NEW.`sent_at` IS NULL THEN BEGIN
    DECLARE value_1, value_2, value_3, value_4, value_5 LONGBLOB;
    SET value_1 = CONVERT(NEW.`id` USING utf8mb4);
    SET value_2 = CONVERT(NEW.`type` USING utf8mb4);
    SET value_3 = CONVERT(NEW.`aggregate_id` USING utf8mb4);
    SET value_4 = CONVERT(NEW.`body` USING utf8mb4);
    SET value_5 = NULL;
    BEGIN
        DECLARE new_id, new_topic, new_key, new_headers, whole, label LONGBLOB;
        DECLARE fault TEXT CHARACTER SET utf8mb4;
        DECLARE place, part, parts INT DEFAULT 0;
        SET new_id = CONCAT(_binary 'events-', LEFT(value_1, 256)), new_topic = CONCAT(_binary '', LEFT(value_2, 256), _binary ''), new_key = value_3;
        SET new_headers = NULLIF(value_5, ''), fault = CASE
            WHEN new_id IS NOT NULL AND NOT IF(LENGTH(new_id) BETWEEN 1 AND 255, IF(LENGTH(JSON_QUOTE(CONVERT(CONVERT(new_id USING latin1) USING utf8mb4))) = LENGTH(TRIM(new_id)) + 2 AND LOCATE(x'7f', new_id) = 0, TRUE, LOWER(HEX(new_id)) REGEXP '^(?!20)([2-6].|7[^f]|c2[ab].|(c[3-9a-f]|d.|e0[ab].|e[1-9abcef][89ab].|ed[89].|(f0[9ab]|f[1-3][89ab]|f48).[89ab].)[89ab].)+(?<!20)$'), FALSE) THEN 'its ID must be 1 to 255 bytes of UTF-8, with no control characters and no space at either end'
            WHEN new_topic IS NULL THEN 'its topic is NULL'
            WHEN NOT IF(LENGTH(new_topic) BETWEEN 1 AND 255, IF(LENGTH(JSON_QUOTE(CONVERT(CONVERT(new_topic USING latin1) USING utf8mb4))) = LENGTH(TRIM(new_topic)) + 2 AND LOCATE(x'7f', new_topic) = 0, TRUE, LOWER(HEX(new_topic)) REGEXP '^(?!20)([2-6].|7[^f]|c2[ab].|(c[3-9a-f]|d.|e0[ab].|e[1-9abcef][89ab].|ed[89].|(f0[9ab]|f[1-3][89ab]|f48).[89ab].)[89ab].)+(?<!20)$'), FALSE) THEN 'its topic must be 1 to 255 bytes of UTF-8, with no control characters and no space at either end'
            WHEN LENGTH(new_key) > 0 AND NOT IF(LENGTH(new_key) BETWEEN 1 AND 255, IF(LENGTH(JSON_QUOTE(CONVERT(CONVERT(new_key USING latin1) USING utf8mb4))) = LENGTH(TRIM(new_key)) + 2 AND LOCATE(x'7f', new_key) = 0, TRUE, LOWER(HEX(new_key)) REGEXP '^(?!20)([2-6].|7[^f]|c2[ab].|(c[3-9a-f]|d.|e0[ab].|e[1-9abcef][89ab].|ed[89].|(f0[9ab]|f[1-3][89ab]|f48).[89ab].)[89ab].)+(?<!20)$'), FALSE) THEN 'its key must be 1 to 255 bytes of UTF-8, with no control characters and no space at either end'
            WHEN value_4 IS NULL THEN 'its payload is NULL'
        END;
        IF LENGTH(value_4) > 8388608 THEN
            SET fault = 'its payload is over 8388608 bytes';
        ELSEIF LENGTH(new_headers) > 262144 THEN
            SET fault = 'its headers are over 32768 bytes';
        END IF;
        IF fault IS NULL AND new_id IS NOT NULL THEN
            BEGIN
                DECLARE EXIT HANDLER FOR 1062 SET fault = 'its ID is that of another message in the outbox';
                INSERT INTO `test_adopted_earlier`.`evtoutbox` (id, topic, ordering_key, payload, headers) VALUES (new_id, new_topic, new_key, COALESCE(value_4, ''), new_headers);
            END;
        END IF;
        IF fault IS NULL AND new_id IS NULL THEN
            INSERT INTO `test_adopted_earlier`.`evtoutbox` (topic, ordering_key, payload, headers) VALUES (new_topic, new_key, COALESCE(value_4, ''), new_headers);
        END IF;
        /* Of a refused row, the payload and each other long value are kept in parts, and the short values in headers. */
        WHILE fault IS NOT NULL AND place < 5 DO
            SET place = place + 1, whole = ELT(place, value_1, value_2, value_3, value_4, NULL), label = ELT(place, 'id', 'type', 'aggregate_id', 'body', ''), part = 0;
            SET parts = GREATEST(place = 4, IF(LENGTH(whole) > 255, CEIL(LENGTH(whole) / 4194304), 0));
            WHILE part < parts DO
                SET part = part + 1;
                INSERT INTO `test_adopted_earlier`.`evtoutbox` (topic, ordering_key, payload, headers)
                VALUES (IF(IF(LENGTH(new_topic) BETWEEN 1 AND 255, IF(LENGTH(JSON_QUOTE(CONVERT(CONVERT(new_topic USING latin1) USING utf8mb4))) = LENGTH(TRIM(new_topic)) + 2 AND LOCATE(x'7f', new_topic) = 0, TRUE, LOWER(HEX(new_topic)) REGEXP '^(?!20)([2-6].|7[^f]|c2[ab].|(c[3-9a-f]|d.|e0[ab].|e[1-9abcef][89ab].|ed[89].|(f0[9ab]|f[1-3][89ab]|f48).[89ab].)[89ab].)+(?<!20)$'), FALSE), new_topic, 'adopt.refused'), IF(IF(LENGTH(new_key) BETWEEN 1 AND 255, IF(LENGTH(JSON_QUOTE(CONVERT(CONVERT(new_key USING latin1) USING utf8mb4))) = LENGTH(TRIM(new_key)) + 2 AND LOCATE(x'7f', new_key) = 0, TRUE, LOWER(HEX(new_key)) REGEXP '^(?!20)([2-6].|7[^f]|c2[ab].|(c[3-9a-f]|d.|e0[ab].|e[1-9abcef][89ab].|ed[89].|(f0[9ab]|f[1-3][89ab]|f48).[89ab].)[89ab].)+(?<!20)$'), FALSE), new_key, NULL), COALESCE(SUBSTRING(whole, (part - 1) * 4194304 + 1, 4194304), ''),
                    JSON_OBJECT('Outbox-Refused', CONCAT('a row of `test_adopted_earlier`.`events` could not be forwarded: ', fault, '; this is part ', part, ' of ', parts, ' of its column ', CONVERT(label USING utf8mb4)),
                        'Column-id', COALESCE(IF(IF(LENGTH(value_1) BETWEEN 1 AND 255, IF(LENGTH(JSON_QUOTE(CONVERT(CONVERT(value_1 USING latin1) USING utf8mb4))) = LENGTH(TRIM(value_1)) + 2 AND LOCATE(x'7f', value_1) = 0, TRUE, LOWER(HEX(value_1)) REGEXP '^(?!20)([2-6].|7[^f]|c2[ab].|(c[3-9a-f]|d.|e0[ab].|e[1-9abcef][89ab].|ed[89].|(f0[9ab]|f[1-3][89ab]|f48).[89ab].)[89ab].)+(?<!20)$'), FALSE), CONVERT(value_1 USING utf8mb4), CONCAT('base64:', REPLACE(TO_BASE64(LEFT(value_1, 255)), CHAR(10 USING ascii), ''))), 'NULL'),
                        'Column-type', COALESCE(IF(IF(LENGTH(value_2) BETWEEN 1 AND 255, IF(LENGTH(JSON_QUOTE(CONVERT(CONVERT(value_2 USING latin1) USING utf8mb4))) = LENGTH(TRIM(value_2)) + 2 AND LOCATE(x'7f', value_2) = 0, TRUE, LOWER(HEX(value_2)) REGEXP '^(?!20)([2-6].|7[^f]|c2[ab].|(c[3-9a-f]|d.|e0[ab].|e[1-9abcef][89ab].|ed[89].|(f0[9ab]|f[1-3][89ab]|f48).[89ab].)[89ab].)+(?<!20)$'), FALSE), CONVERT(value_2 USING utf8mb4), CONCAT('base64:', REPLACE(TO_BASE64(LEFT(value_2, 255)), CHAR(10 USING ascii), ''))), 'NULL'),
                        'Column-aggregate_id', COALESCE(IF(IF(LENGTH(value_3) BETWEEN 1 AND 255, IF(LENGTH(JSON_QUOTE(CONVERT(CONVERT(value_3 USING latin1) USING utf8mb4))) = LENGTH(TRIM(value_3)) + 2 AND LOCATE(x'7f', value_3) = 0, TRUE, LOWER(HEX(value_3)) REGEXP '^(?!20)([2-6].|7[^f]|c2[ab].|(c[3-9a-f]|d.|e0[ab].|e[1-9abcef][89ab].|ed[89].|(f0[9ab]|f[1-3][89ab]|f48).[89ab].)[89ab].)+(?<!20)$'), FALSE), CONVERT(value_3 USING utf8mb4), CONCAT('base64:', REPLACE(TO_BASE64(LEFT(value_3, 255)), CHAR(10 USING ascii), ''))), 'NULL')));
            END WHILE;
        END WHILE;
    END;
END; END IF;;

DROP TRIGGER IF EXISTS `test_adopted_earlier`.`evtoutbox_mark_191ef5d7055f0f8a`;;

CREATE TRIGGER `test_adopted_earlier`.`evtoutbox_mark_191ef5d7055f0f8a` BEFORE INSERT ON `test_adopted_earlier`.`events` FOR EACH ROW
BEGIN
    SET @evtoutbox_marked_563bbc5e = NEW.`sent_at` IS NULL;
    IF @evtoutbox_marked_563bbc5e THEN SET NEW.`sent_at` = CURRENT_TIMESTAMP; END IF;
END;;

UNLOCK TABLES;;

DROP PROCEDURE IF EXISTS `test_adopted_earlier`.`evtoutbox_copy_563bbc5eaae5905b`;;
DELIMITER ;
