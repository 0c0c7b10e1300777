package main

import (
	"bytes"
	"go/ast"
	"go/format"
	"go/parser"
	"go/token"
	"strings"
)

// retype gives each field whose line ends in "// as T" the Go type T (or []T
// if it is repeated), and its getter too. That is how IDs get distinct types
// with no second set of structs to convert to.
func retype(source string) ([]byte, error) {
	positions := token.NewFileSet()
	file, err := parser.ParseFile(positions, "", source, parser.ParseComments)
	if err != nil {
		return nil, err
	}
	getters := map[string]ast.Expr{}
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.TypeSpec:
			if message, ok := node.Type.(*ast.StructType); ok {
				for _, field := range message.Fields.List {
					if retypeField(field) {
						getters[node.Name.Name+".Get"+field.Names[0].Name] = field.Type
					}
				}
			}
		case *ast.FuncDecl:
			if result, ok := getters[methodName(node)]; ok {
				retypeGetter(node, result)
			}
		}
		return true
	})
	var out bytes.Buffer
	if err := format.Node(&out, positions, file); err != nil {
		return nil, err
	}
	return format.Source(out.Bytes())
}

func retypeField(field *ast.Field) bool {
	name, ok := strings.CutPrefix(strings.TrimSpace(field.Comment.Text()), "as ")
	if !ok {
		return false
	}
	if list, ok := field.Type.(*ast.ArrayType); ok {
		if element, ok := list.Elt.(*ast.Ident); !ok || element.Name != "byte" {
			list.Elt = &ast.Ident{NamePos: list.Elt.Pos(), Name: name}
			return true
		}
	}
	field.Type = &ast.Ident{NamePos: field.Type.Pos(), Name: name}
	return true
}

func retypeGetter(getter *ast.FuncDecl, result ast.Expr) {
	declared := getter.Type.Results.List[0]
	_, wasSlice := declared.Type.(*ast.ArrayType)
	var text strings.Builder
	_ = format.Node(&text, token.NewFileSet(), result) // A Builder cannot fail.
	declared.Type = &ast.Ident{NamePos: declared.Type.Pos(), Name: text.String()}
	if _, isSlice := result.(*ast.ArrayType); wasSlice && !isSlice { // Bytes became a kind of string.
		fallback := getter.Body.List[len(getter.Body.List)-1].(*ast.ReturnStmt)
		fallback.Results[0].(*ast.Ident).Name = `""`
	}
}

func methodName(function *ast.FuncDecl) string {
	if function.Recv == nil {
		return ""
	}
	if pointer, ok := function.Recv.List[0].Type.(*ast.StarExpr); ok {
		if receiver, ok := pointer.X.(*ast.Ident); ok {
			return receiver.Name + "." + function.Name.Name
		}
	}
	return ""
}
