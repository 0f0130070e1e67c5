-- If a lock times out, run this again.
DELIMITER ;;
SET NAMES utf8mb4, sql_mode = 'NO_ENGINE_SUBSTITUTION', time_zone = '+00:00', lock_wait_timeout = 60, sql_safe_updates = 0, autocommit = 0;;
SET lock_wait_timeout = 1;;

LOCK TABLES `test_adopted_earlier`.`outbox` WRITE;;

DROP TRIGGER IF EXISTS `test_adopted_earlier`.`evtoutbox_forward_040fe304fcb59659`;;

CREATE TRIGGER `test_adopted_earlier`.`evtoutbox_forward_040fe304fcb59659` AFTER INSERT ON `test_adopted_earlier`.`outbox` FOR EACH ROW
BEGIN
    DECLARE value_1, value_2, value_3, value_4, value_5, value_6, value_7 LONGBLOB;
    SET value_1 = CONVERT(NEW.`id` USING utf8mb4);
    SET value_2 = CONVERT(NEW.`aggregatetype` USING utf8mb4);
    SET value_3 = CONVERT(NEW.`aggregateid` USING utf8mb4);
    SET value_4 = CONVERT(NEW.`payload` USING utf8mb4);
    SET value_5 = CONVERT(NEW.`id` USING utf8mb4);
    SET value_6 = CONVERT(NEW.`aggregateid` USING utf8mb4);
    SET value_7 = CONVERT(NEW.`aggregatetype` USING utf8mb4);
    BEGIN
        DECLARE new_id, new_topic, new_key, new_headers, whole, label LONGBLOB;
        DECLARE fault TEXT CHARACTER SET utf8mb4;
        DECLARE place, part, parts INT DEFAULT 0;
        SET new_id = CONCAT(_binary '', LEFT(value_1, 256)), new_topic = CONCAT(_binary 'outbox.event.', LEFT(value_2, 256), _binary ''), new_key = value_3;
        SET new_id = IF(IF(LENGTH(new_id) BETWEEN 1 AND 255, IF(LENGTH(JSON_QUOTE(CONVERT(CONVERT(new_id USING latin1) USING utf8mb4))) = LENGTH(TRIM(new_id)) + 2 AND LOCATE(x'7f', new_id) = 0, TRUE, LOWER(HEX(new_id)) REGEXP '^(?!20)([2-6].|7[^f]|c2[ab].|(c[3-9a-f]|d.|e0[ab].|e[1-9abcef][89ab].|ed[89].|(f0[9ab]|f[1-3][89ab]|f48).[89ab].)[89ab].)+(?<!20)$'), FALSE), new_id, NULL),
            new_topic = IF(IF(LENGTH(new_topic) BETWEEN 1 AND 255, IF(LENGTH(JSON_QUOTE(CONVERT(CONVERT(new_topic USING latin1) USING utf8mb4))) = LENGTH(TRIM(new_topic)) + 2 AND LOCATE(x'7f', new_topic) = 0, TRUE, LOWER(HEX(new_topic)) REGEXP '^(?!20)([2-6].|7[^f]|c2[ab].|(c[3-9a-f]|d.|e0[ab].|e[1-9abcef][89ab].|ed[89].|(f0[9ab]|f[1-3][89ab]|f48).[89ab].)[89ab].)+(?<!20)$'), FALSE), new_topic, _binary 'debezium.unroutable'),
            new_key = IF(IF(LENGTH(new_key) BETWEEN 1 AND 255, IF(LENGTH(JSON_QUOTE(CONVERT(CONVERT(new_key USING latin1) USING utf8mb4))) = LENGTH(TRIM(new_key)) + 2 AND LOCATE(x'7f', new_key) = 0, TRUE, LOWER(HEX(new_key)) REGEXP '^(?!20)([2-6].|7[^f]|c2[ab].|(c[3-9a-f]|d.|e0[ab].|e[1-9abcef][89ab].|ed[89].|(f0[9ab]|f[1-3][89ab]|f48).[89ab].)[89ab].)+(?<!20)$'), FALSE), new_key, CONCAT('sha256-', SHA2(new_key, 256))),
            new_headers = CONCAT('{"Debezium-Settings":"1.eyJjIjpbeyJvIjp0cnVlfSx7Im8iOnRydWV9LHsibyI6dHJ1ZX0seyJvIjp0cnVlfV0sImkiOjEsImsiOjIsInIiOjMsInQiOiJvdXRib3guZXZlbnQuJHsxfSIsImxuIjoic2hvcCIsInBsIjoibXlzcWwifQ","Debezium-Columns":"', IF(value_4 IS NULL, '-', '+'),
                ',', COALESCE(REPLACE(TO_BASE64(LEFT(value_5, 32768)), CHAR(10 USING ascii), ''), '-'),
                ',', COALESCE(REPLACE(TO_BASE64(LEFT(value_6, 32768)), CHAR(10 USING ascii), ''), '-'),
                ',', COALESCE(REPLACE(TO_BASE64(LEFT(value_7, 32768)), CHAR(10 USING ascii), ''), '-'), '"}');
        IF LENGTH(value_4) > 8388608 THEN
            SET fault = 'its payload is over 8388608 bytes';
        ELSEIF LENGTH(new_headers) > 32781 THEN
            SET fault = 'its headers are over 32768 bytes';
        END IF;
        IF fault IS NULL AND new_id IS NOT NULL THEN
            BEGIN
                DECLARE EXIT HANDLER FOR 1062 SET new_id = NULL;
                INSERT INTO `test_adopted_earlier`.`evtoutbox` (id, topic, ordering_key, payload, headers) VALUES (new_id, new_topic, new_key, COALESCE(value_4, ''), new_headers);
            END;
        END IF;
        IF fault IS NULL AND new_id IS NULL THEN
            INSERT INTO `test_adopted_earlier`.`evtoutbox` (topic, ordering_key, payload, headers) VALUES (new_topic, new_key, COALESCE(value_4, ''), new_headers);
        END IF;
        /* Of a refused row, the payload and each other long value are kept in parts, and the short values in headers. */
        WHILE fault IS NOT NULL AND place < 7 DO
            SET place = place + 1, whole = ELT(place, value_1, value_2, value_3, value_4, NULL, NULL, NULL), label = ELT(place, 'id', 'aggregatetype', 'aggregateid', 'payload', 'id', 'aggregateid', 'aggregatetype'), part = 0;
            SET parts = GREATEST(place = 4, IF(LENGTH(whole) > 255, CEIL(LENGTH(whole) / 4194304), 0));
            WHILE part < parts DO
                SET part = part + 1;
                INSERT INTO `test_adopted_earlier`.`evtoutbox` (topic, ordering_key, payload, headers)
                VALUES (IF(IF(LENGTH(new_topic) BETWEEN 1 AND 255, IF(LENGTH(JSON_QUOTE(CONVERT(CONVERT(new_topic USING latin1) USING utf8mb4))) = LENGTH(TRIM(new_topic)) + 2 AND LOCATE(x'7f', new_topic) = 0, TRUE, LOWER(HEX(new_topic)) REGEXP '^(?!20)([2-6].|7[^f]|c2[ab].|(c[3-9a-f]|d.|e0[ab].|e[1-9abcef][89ab].|ed[89].|(f0[9ab]|f[1-3][89ab]|f48).[89ab].)[89ab].)+(?<!20)$'), FALSE), new_topic, 'adopt.refused'), IF(IF(LENGTH(new_key) BETWEEN 1 AND 255, IF(LENGTH(JSON_QUOTE(CONVERT(CONVERT(new_key USING latin1) USING utf8mb4))) = LENGTH(TRIM(new_key)) + 2 AND LOCATE(x'7f', new_key) = 0, TRUE, LOWER(HEX(new_key)) REGEXP '^(?!20)([2-6].|7[^f]|c2[ab].|(c[3-9a-f]|d.|e0[ab].|e[1-9abcef][89ab].|ed[89].|(f0[9ab]|f[1-3][89ab]|f48).[89ab].)[89ab].)+(?<!20)$'), FALSE), new_key, NULL), COALESCE(SUBSTRING(whole, (part - 1) * 4194304 + 1, 4194304), ''),
                    JSON_OBJECT('Outbox-Refused', CONCAT('a row of `test_adopted_earlier`.`outbox` could not be forwarded: ', fault, '; this is part ', part, ' of ', parts, ' of its column ', CONVERT(label USING utf8mb4)),
                        'Column-id', COALESCE(IF(IF(LENGTH(value_1) BETWEEN 1 AND 255, IF(LENGTH(JSON_QUOTE(CONVERT(CONVERT(value_1 USING latin1) USING utf8mb4))) = LENGTH(TRIM(value_1)) + 2 AND LOCATE(x'7f', value_1) = 0, TRUE, LOWER(HEX(value_1)) REGEXP '^(?!20)([2-6].|7[^f]|c2[ab].|(c[3-9a-f]|d.|e0[ab].|e[1-9abcef][89ab].|ed[89].|(f0[9ab]|f[1-3][89ab]|f48).[89ab].)[89ab].)+(?<!20)$'), FALSE), CONVERT(value_1 USING utf8mb4), CONCAT('base64:', REPLACE(TO_BASE64(LEFT(value_1, 255)), CHAR(10 USING ascii), ''))), 'NULL'),
                        'Column-aggregatetype', COALESCE(IF(IF(LENGTH(value_2) BETWEEN 1 AND 255, IF(LENGTH(JSON_QUOTE(CONVERT(CONVERT(value_2 USING latin1) USING utf8mb4))) = LENGTH(TRIM(value_2)) + 2 AND LOCATE(x'7f', value_2) = 0, TRUE, LOWER(HEX(value_2)) REGEXP '^(?!20)([2-6].|7[^f]|c2[ab].|(c[3-9a-f]|d.|e0[ab].|e[1-9abcef][89ab].|ed[89].|(f0[9ab]|f[1-3][89ab]|f48).[89ab].)[89ab].)+(?<!20)$'), FALSE), CONVERT(value_2 USING utf8mb4), CONCAT('base64:', REPLACE(TO_BASE64(LEFT(value_2, 255)), CHAR(10 USING ascii), ''))), 'NULL'),
                        'Column-aggregateid', COALESCE(IF(IF(LENGTH(value_3) BETWEEN 1 AND 255, IF(LENGTH(JSON_QUOTE(CONVERT(CONVERT(value_3 USING latin1) USING utf8mb4))) = LENGTH(TRIM(value_3)) + 2 AND LOCATE(x'7f', value_3) = 0, TRUE, LOWER(HEX(value_3)) REGEXP '^(?!20)([2-6].|7[^f]|c2[ab].|(c[3-9a-f]|d.|e0[ab].|e[1-9abcef][89ab].|ed[89].|(f0[9ab]|f[1-3][89ab]|f48).[89ab].)[89ab].)+(?<!20)$'), FALSE), CONVERT(value_3 USING utf8mb4), CONCAT('base64:', REPLACE(TO_BASE64(LEFT(value_3, 255)), CHAR(10 USING ascii), ''))), 'NULL')));
            END WHILE;
        END WHILE;
    END;
END;;

UNLOCK TABLES;;
DELIMITER ;
