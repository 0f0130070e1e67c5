// Package dashboard tests the dashboard in headless Chromium.
//
// The browser is the program that EVTOUTBOX_TEST_CHROMIUM names, or else the first
// one found on PATH. If EVTOUTBOX_TEST_SCREENSHOTS names a directory, a picture of
// every page is left there. One test needs nginx on PATH.
package dashboard
