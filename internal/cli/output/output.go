// Package output prints reports as text, JSON, YAML or HTML. No text from the cluster reaches the terminal as a control character.
package output

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"

	"sigs.k8s.io/yaml"
)

// Report is a command's answer. Its JSON is the stable form.
type Report interface {
	WarningLines() []string
	Draw(*Screen)
}

// Page is a report that also has an HTML form.
type Page interface {
	HTML() (string, error)
}

// Render returns the report as "json", "yaml" or, if it is a Page, "html". Otherwise it draws it on the screen.
func Render(r Report, format string, s *Screen) (string, error) {
	switch format {
	case "html":
		if page, ok := r.(Page); ok {
			return page.HTML()
		}
	case "json":
		var text strings.Builder
		encoder := json.NewEncoder(&text)
		encoder.SetIndent("", "    ")
		encoder.SetEscapeHTML(false)
		err := encoder.Encode(r)
		return escapeRest(text.String()), err
	case "yaml":
		// Render JSON first: the YAML converter refuses raw control characters, but reads JSON's escapes.
		text, err := Render(r, "json", s)
		if err != nil {
			return "", err
		}
		data, err := yaml.JSONToYAML([]byte(text))
		return escapeRest(string(data)), err
	}
	r.Draw(s)
	return s.text.String(), nil
}

// escapeRest escapes the control characters that JSON and YAML leave as they are.
func escapeRest(text string) string {
	var out strings.Builder
	for _, r := range text {
		if r == '\n' || strconv.IsPrint(r) || utf16.RuneLen(r) != 1 {
			out.WriteRune(r)
		} else {
			fmt.Fprintf(&out, `\u%04x`, r)
		}
	}
	return out.String()
}

// Clean replaces each control character with its escape. All text goes through it on its way to the terminal.
func Clean(text string) string {
	var out strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}
